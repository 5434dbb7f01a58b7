//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

const widgets = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {plural: widgets, kind: Widget}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`

func TestACloneHasTheObjectsAndNoneOfTheIdentity(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Bound, "alice")
	source := w.Create(t, "dev", "--service-cidr=10.96.0.0/20", "--secrets-paths=app")
	w.Secret("put", "app", "password=one").Run(t)
	w.Secret("put", "payroll", "password=one").Run(t)
	source.Apply(t, widgets+stack.ExternalSecret("early", "app", "1h"))
	source.Await(t, "condition=Established", "crd", "widgets.example.com")
	source.Apply(t, `
{apiVersion: example.com/v1, kind: Widget, metadata: {name: first}}
---
{apiVersion: v1, kind: Node, metadata: {name: sources}}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.k8s.io, annotations: {slipway.dev/baseline: as-the-add-on-has}}
spec: {group: metrics.k8s.io, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: leader}}
---
{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: robot, annotations: {kubernetes.io/service-account.name: default}}}`)
	source.Kubectl("create", "secret", "generic", "db", "--from-literal=password=hunter2").Run(t)
	source.Kubectl("create", "secret", "generic", "-n", "kube-system", "sources.node-password.k3s").Run(t)
	bootstrapToken(t, source, "abcdef")
	field := func(c stack.Cluster, object, key string, more ...string) string {
		c.Await(t, "jsonpath={.data}", append([]string{object}, more...)...)
		return c.Kubectl(append([]string{"get", object, "-o", fmt.Sprintf("go-template={{index .data %q}}", key)}, more...)...).Run(t)
	}
	robot := func(c stack.Cluster) stack.Login { return tokenIn(t, c, "robot") }
	awaitValue(t, source, "early", "password", "one")
	sourceRobot := robot(source)
	token, _ := serviceAccountToken(t, source)
	w.Kubectl("slipway", "snapshot", "dev", "golden").Run(t)

	w.Apply(t, stack.Manifest("other", "{from: {snapshot: golden}}"))
	stack.Contains(t, w.AwaitReason(t, "other", v1alpha1.ConditionReady, v1alpha1.ReasonNetworkingMismatch), "serviceCIDR: 10.96.0.0/20")
	w.Kubectl("patch", "cluster", "dev", "--type=merge", "-p", `{"spec":{"from":{"snapshot":"golden"}}}`).Fails(t, "spec.from", "only at creation")
	w.Kubectl("slipway", "clone", "golden", "twin", "--pod-cidr=10.1.0.0/16").Fails(t, "give no other")
	w.Kubectl("slipway", "clone", "absent", "twin").Fails(t, `no Snapshot and no Cluster "absent"`)
	stranger := shared.Workspace(t, stack.Bound, "bob")
	stranger.Apply(t, stack.Manifest("thief", "{from: {snapshot: golden}, networking: {serviceCIDR: 10.96.0.0/20}}"))
	stranger.AwaitReason(t, "thief", v1alpha1.ConditionReady, v1alpha1.ReasonSnapshotNotFound)

	w.Apply(t, stack.Manifest("twin", "{from: {snapshot: golden}, networking: {serviceCIDR: 10.96.0.0/20}}"))
	w.Await(t, "condition=Ready", "cluster", "twin")
	clone := w.Open(t, "twin")
	clone.Kubectl("get", "widget", "first").Run(t)
	awaitValue(t, clone, "db", "password", "hunter2")
	clone.Kubectl("get", "apiservice", "v1beta1.metrics.k8s.io").Fails(t, "NotFound")
	require.Equal(t, "lease.coordination.k8s.io/leader\n", clone.Kubectl("get", "nodes,leases", "-o", "name").Run(t))
	require.Equal(t, "secret/k3s-serving\n", clone.Kubectl("get", "secrets", "-n", "kube-system", "-o", "name").Run(t))
	for _, own := range [][]string{
		{"secret/k3s-serving", "tls.key", "-n", "kube-system"}, {"configmap/kube-root-ca.crt", "ca.crt"},
		{"configmap/extension-apiserver-authentication", "requestheader-client-ca-file", "-n", "kube-system"},
	} {
		clone.Await(t, "create", append([]string{own[0]}, own[2:]...)...)
		require.NotContains(t, field(clone, own[0], own[1], own[2:]...), field(source, own[0], own[1], own[2:]...), own[0])
	}

	refused(t, withKeyOf(t, clone, source))
	refused(t, clone.WithToken(t, token))
	refused(t, clone.WithToken(t, sourceRobot.Config(t).BearerToken))
	robot(clone).Kubectl("auth", "whoami").Run(t)
	refused(t, source.WithToken(t, robot(clone).Config(t).BearerToken))

	clone.Kubectl("delete", "widget", "first").Run(t)
	source.Kubectl("create", "configmap", "only-there").Run(t)
	source.Kubectl("get", "widget", "first").Run(t)
	clone.Kubectl("get", "configmap", "only-there").Fails(t, "NotFound")
	w.Secret("put", "app", "password=two").Run(t)
	clone.Apply(t, stack.ExternalSecret("late", "app", "1h"))
	awaitValue(t, clone, "late", "password", "two")
	clone.Apply(t, stack.ExternalSecret("wider", "payroll", "1h"))
	awaitRefusal(t, clone, "wider", "permission denied")
	require.Equal(t, []string{"app"}, clone.Status.Inherited.Secrets.Paths)
	w.Patch(t, "twin", `{"secrets":{"paths":["app","payroll"]}}`)
	clone.Apply(t, stack.ExternalSecret("granted", "payroll", "1s"))
	awaitValue(t, clone, "granted", "password", "one")
	w.Kubectl("slipway", "delete", "twin", "other").Run(t)

	stack.Contains(t, w.Kubectl("slipway", "run", "--from-snapshot=golden", "--", "kubectl", "get", "widgets").Run(t), "first")
	w.Kubectl("slipway", "clone", "dev", "live").Run(t)
	w.Open(t, "live").Kubectl("get", "configmap", "only-there").Run(t)
	w.Kubectl("slipway", "clone", "cluster/dev", "parked", "--power=Off").Run(t)
	stack.Eventually(t, "the clone's own snapshot to go", func() error { return stack.Holds(len(w.Snapshots(t)) == 1, "there are %v", w.Snapshots(t)) })
}
