package k3s

import (
	"bytes"
	"cmp"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
)

// auditPolicy leaves out the control plane's talk with itself, which would soon push out the rest.
// Only the cluster's admin could give someone one of these names, and can turn the log off as well.
// Impersonating one is logged under the real user.
func auditPolicy(level v1alpha1.AuditLevel) auditv1.Policy {
	reads := []string{"get", "list", "watch"}
	return auditv1.Policy{
		TypeMeta:          metav1.TypeMeta{APIVersion: auditv1.SchemeGroupVersion.String(), Kind: "Policy"},
		OmitStages:        []auditv1.Stage{auditv1.StageRequestReceived},
		OmitManagedFields: true,
		Rules: []auditv1.PolicyRule{
			{Level: auditv1.LevelNone, Users: []string{
				"system:apiserver", "system:kube-controller-manager", "system:kube-scheduler",
				"system:k3s-supervisor", controllerUser, KeeperUser,
			}},
			{Level: auditv1.LevelNone, Verbs: reads, Users: []string{keeperlink.ScalerUser}},
			{Level: auditv1.LevelNone, Verbs: reads, NonResourceURLs: []string{"/api", "/apis"}, UserGroups: []string{"system:serviceaccounts:kube-system"}},
			{Level: auditv1.LevelMetadata, Resources: []auditv1.GroupResources{
				{Resources: []string{"secrets", "serviceaccounts/token"}},
				{Group: "authentication.k8s.io", Resources: []string{"tokenreviews"}},
			}},
			{Level: auditv1.Level(cmp.Or(level, v1alpha1.AuditMetadata))},
		},
	}
}

// maxAuditEvent is above any single object. Only a long list, at RequestResponse, passes it.
const maxAuditEvent = 8 << 20

// auditSplitter reads k3s's standard output, where the apiserver writes its audit log. So the log is
// outside the sandbox, and outlives the slot.
type auditSplitter struct {
	audit, rest io.Writer
	line        []byte
}

func (w *auditSplitter) Write(p []byte) (int, error) {
	for part := range bytes.Lines(p) {
		ended := part[len(part)-1] == '\n'
		if len(w.line) > 0 || !ended {
			w.line = append(w.line, part[:min(len(part), maxAuditEvent-len(w.line))]...)
			part = w.line
		}
		if !ended {
			break
		}
		if part[len(part)-1] != '\n' {
			part = shorten(part)
		}
		to := w.rest
		if bytes.HasPrefix(part, []byte(`{"kind":"Event"`)) {
			to = w.audit
		}
		_, _ = to.Write(part) // a failed write would end k3s with SIGPIPE
		w.line = nil
	}
	return len(p), nil
}

// shorten ends an event that was cut before its objects, which follow who did what.
func shorten(event []byte) []byte {
	for _, field := range []string{`,"requestObject":`, `,"responseObject":`} {
		if head, _, found := bytes.Cut(event, []byte(field)); found {
			return append(head, `,"annotations":{"audit.k8s.io/truncated":"true"}}`+"\n"...)
		}
	}
	return append(event, '\n')
}
