package templates

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/templates/render"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// eventSettingsRestored is the reason of the Event for an edit that has been undone.
const eventSettingsRestored = "SettingsRestored"

// defaultSpec is an empty spec as kcp stores it.
var defaultSpec = v1alpha1.ClusterSpec{
	Channel: v1alpha1.DefaultChannel, UpdatePolicy: v1alpha1.UpdateAutomatic, Power: v1alpha1.PowerAuto,
	IdleTimeout: &metav1.Duration{Duration: 5 * time.Minute}, IssueKubeconfig: new(true), Mount: new(true),
	Networking: v1alpha1.Networking{
		PodCIDR: "10.42.0.0/16", ServiceCIDR: "10.43.0.0/16", DNSDomain: "cluster.local", CNI: v1alpha1.CNIFlannel,
	},
}

// writeFirstSettings gives a new Cluster its template's settings. After a write it asks for another reconciliation,
// because the settings may pick another host.
func writeFirstSettings(ctx context.Context, s *scope.Scope, rendered *render.Result) error {
	if err := checkNoContradiction(s.Cluster, &rendered.Template); err != nil {
		return err
	}
	// Only the fields that the Cluster leaves unset get an initial value.
	own, initial := s.Cluster.Spec, rendered.Initial
	if own.Power != defaultSpec.Power {
		initial.Power = ""
	}
	if own.TTL != nil {
		initial.TTL = nil
	}
	if len(own.HostSelector) > 0 {
		initial.HostSelector = nil
	}
	initialPatch, err := json.Marshal(initial)
	if err != nil {
		return err
	}
	patch, err := jsonpatch.MergeMergePatches(initialPatch, []byte(cmp.Or(rendered.Spec, "{}")))
	if err != nil {
		return err
	}
	written, err := writeSettings(ctx, s, &state.Template{Request: rendered.Request, Spec: string(patch)})
	if len(written) > 0 {
		return reconcile.ErrRetry
	}
	return err
}

// checkNoContradiction refuses a Cluster that was created with another value than its template's, so that a flag or a
// manifest is not overruled unnoticed. In a later generation, a value may be one that the provider has written.
func checkNoContradiction(cluster *v1alpha1.Cluster, template *state.Template) error {
	if cluster.Generation > 1 {
		return nil
	}
	_, overruled, err := applySettings(cluster.Spec, template)
	if err != nil {
		return err
	}
	chosen, err := changedFields(defaultSpec, cluster.Spec)
	overruled = slices.DeleteFunc(overruled, func(field string) bool { return !slices.Contains(chosen, field) })
	if err != nil || len(overruled) == 0 {
		return err
	}
	return reconcile.Stalled(v1alpha1.ReasonInvalidTemplate, "%s conflicts with template %s: leave it unset",
		strings.Join(overruled, ", "), template.Request.Name)
}

// writeUpdatedSettings gives a cluster the settings of its next template. Write access to the Vault was given by the
// last template, or by someone who may write, and for the paths of that time. So it ends unless both still hold.
func writeUpdatedSettings(ctx context.Context, s *scope.Scope, next *state.Template) error {
	before := s.Cluster.Spec
	after, _, afterErr := applySettings(before, next)
	last, _, lastErr := applySettings(v1alpha1.ClusterSpec{}, cmp.Or(s.Record.Template, &state.Template{}))
	if err := errors.Join(afterErr, lastErr); err != nil {
		return err
	}
	patch := []byte(cmp.Or(next.Spec, "{}"))
	if last.Secrets.Access != "" || !equality.Semantic.DeepEqual(before.Secrets, after.Secrets) {
		var err error
		if patch, err = jsonpatch.MergeMergePatches([]byte(`{"secrets":{"access":null}}`), patch); err != nil {
			return err
		}
	}
	_, err := writeSettings(ctx, s, &state.Template{Request: next.Request, Spec: string(patch)})
	return err
}

// restoreSettings undoes edits to the fields that the record's template fixes. If kcp refuses that, as when another
// edit contradicts the template, this reconciliation goes on with the template's values all the same.
func restoreSettings(ctx context.Context, s *scope.Scope) error {
	template := s.Record.Template
	if template == nil {
		return nil
	}
	written, err := writeSettings(ctx, s, template)
	if len(written) > 0 {
		s.Workspace.RecordEvent(ctx, s.OwnerRef(), corev1.EventTypeWarning, eventSettingsRestored, fmt.Sprintf(
			"the template %s fixes %s, so the change has been undone",
			template.Request.Name, strings.Join(written, ", ")))
	}
	if reconcile.StateOf(err).Reason == "" {
		return err
	}
	s.TemplateErr = err
	s.AddError(err)
	s.Cluster = s.Cluster.DeepCopy()
	s.Cluster.Spec, _, err = applySettings(s.Cluster.Spec, template)
	return err
}

// writeSettings patches the Cluster's spec, unless it has the template's settings. It returns the fields that it has
// changed.
func writeSettings(ctx context.Context, s *scope.Scope, template *state.Template) (written []string, _ error) {
	_, differing, err := applySettings(s.Cluster.Spec, template)
	if err != nil || len(differing) == 0 {
		return nil, err
	}
	patched, err := s.Client().Patch(ctx, s.Cluster.Name, map[string]any{
		"metadata": map[string]any{"resourceVersion": s.Cluster.ResourceVersion},
		"spec":     json.RawMessage(template.Spec),
	})
	switch {
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		return nil, reconcile.ErrRetry
	case apierrors.IsInvalid(err):
		return nil, reconcile.Stalled(v1alpha1.ReasonInvalidTemplate,
			"template %s: kcp refuses its settings: %v", template.Request.Name, err)
	case err != nil:
		return nil, reconcile.Failed(err, v1alpha1.ReasonWriteFailed,
			"cannot write the settings of the template %s: %v", template.Request.Name, err)
	}
	before := s.Cluster.Spec
	s.Cluster = patched
	return changedFields(before, patched.Spec) // kcp gives a field that the template unsets its default again
}

// applySettings returns a spec with a template's settings, and the fields in which that differs.
func applySettings(
	spec v1alpha1.ClusterSpec, template *state.Template,
) (applied v1alpha1.ClusterSpec, differing []string, _ error) {
	encoded, err := json.Marshal(spec)
	if err == nil {
		encoded, err = jsonpatch.MergePatch(encoded, []byte(cmp.Or(template.Spec, "{}")))
	}
	if err == nil {
		err = json.Unmarshal(encoded, &applied)
	}
	if err == nil {
		differing, err = changedFields(spec, applied)
	}
	return applied, differing, err
}

// changedFields returns the sorted paths of the fields in which two specs differ.
func changedFields(a, b v1alpha1.ClusterSpec) ([]string, error) {
	encodedA, errA := json.Marshal(a)
	encodedB, errB := json.Marshal(b)
	patch, err := jsonpatch.CreateMergePatch(encodedA, encodedB)
	var changes map[string]any
	if err := errors.Join(errA, errB, err, json.Unmarshal(patch, &changes)); err != nil {
		return nil, err
	}
	return slices.Sorted(slices.Values(leafPaths("spec", changes))), nil
}

func leafPaths(path string, value any) (paths []string) {
	fields, isObject := value.(map[string]any)
	if !isObject {
		return []string{path}
	}
	for name, field := range fields {
		paths = append(paths, leafPaths(path+"."+name, field)...)
	}
	return paths
}
