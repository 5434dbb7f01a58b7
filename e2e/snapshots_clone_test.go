//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

const sourceObjects = `
{apiVersion: example.com/v1, kind: Widget, metadata: {name: first}}
---
{apiVersion: v1, kind: Node, metadata: {name: sources}}
---
{apiVersion: v1, kind: Secret, metadata: {name: sources.node-password.k3s, namespace: kube-system}}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.k8s.io, annotations: {slipway.dev/baseline: as-the-add-on-has}}
spec: {group: metrics.k8s.io, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: leader}}
`

func TestClone(t *testing.T) {
	parallel(t, 45*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	source := w.Create(t, "dev", "--mount=false", "--service-cidr=10.96.0.0/20", "--secrets-paths=app")
	w.Secret("put", "app", "password=one").Run(t)
	w.Secret("put", "payroll", "password=one").Run(t)
	source.Apply(t, widgetCRD, stack.ExternalSecretYAML("early", "app", "1h"), sourceObjects,
		secretYAML("db", "password", "hunter2"), tokenSecretYAML("robot", "default"), bootstrapTokenYAML("abcdef"))
	waitForSecretValue(t, source, "early", "password", "one")
	secretData(t, source.Login, "robot", "token")

	w.Plugin("clone", "dev", "twin", "--mount=false").Run(t)
	clone := w.Connect(t, "twin")

	t.Run("it has the objects, and none of the nodes'", func(t *testing.T) {
		clone.Kubectl("get", "widget", "first").Run(t)
		waitForSecretValue(t, clone, "db", "password", "hunter2")
		clone.Kubectl("get", "apiservice", "v1beta1.metrics.k8s.io").Fails(t, "NotFound")
		assert.Equal(t, "lease.coordination.k8s.io/leader\n", clone.Kubectl("get", "nodes,leases", "-o", "name").Run(t))
		assert.Equal(t, "secret/k3s-serving\n",
			clone.Kubectl("get", "secrets", "-n", "kube-system", "-o", "name").Run(t))
	})
	t.Run("it has none of the identity", func(t *testing.T) { testCloneIdentity(t, source, clone) })
	t.Run("the two are independent", func(t *testing.T) {
		clone.Kubectl("delete", "widget", "first").Run(t)
		createConfigMap(t, source, "only-there")
		source.Kubectl("get", "widget", "first").Run(t)
		requireNoConfigMap(t, clone.Login, "only-there")
	})
	t.Run("it reads no more secrets than its source, unless its spec asks", func(t *testing.T) {
		require.Equal(t, []string{"app"}, clone.Status.Inherited.Secrets.Paths)
		w.Secret("put", "app", "password=two").Run(t)
		clone.Apply(t, stack.ExternalSecretYAML("late", "app", "1h"),
			stack.ExternalSecretYAML("wider", "payroll", "1h"))
		waitForSecretValue(t, clone, "late", "password", "two")
		waitForWarning(t, clone, "wider", "permission denied")

		w.Patch(t, "twin", `{"secrets":{"paths":["app","payroll"]}}`)
		clone.Apply(t, stack.ExternalSecretYAML("granted", "payroll", "1s"))
		waitForSecretValue(t, clone, "granted", "password", "one")
	})
	t.Run("a clone's temporary Snapshot is deleted", func(t *testing.T) {
		w.Plugin("clone", "cluster/dev", "parked", "--power=Off", "--mount=false").Run(t)
		stack.Eventually(t, "no Snapshot", func() error {
			left := w.Snapshots(t)
			return stack.Expect(len(left) == 0, "there are %v", left)
		})
	})
	t.Run("from a Snapshot", func(t *testing.T) { testCloneFromSnapshot(t, w) })
}

func testCloneIdentity(t *testing.T, source, clone stack.Cluster) {
	for _, own := range []struct{ namespace, object, key string }{
		{"kube-system", "secret/k3s-serving", "tls.key"},
		{"default", "configmap/kube-root-ca.crt", "ca.crt"},
		{"kube-system", "configmap/extension-apiserver-authentication", "requestheader-client-ca-file"},
	} {
		read := func(c stack.Cluster) string {
			c.Wait(t, "create", own.object, "-n", own.namespace)
			template := fmt.Sprintf("go-template={{index .data %q}}", own.key)
			return c.Kubectl("get", own.object, "-n", own.namespace, "-o", template).Run(t)
		}
		assert.NotContains(t, read(clone), read(source), own.object)
	}

	sourceToken, cloneToken := secretData(t, source.Login, "robot", "token"),
		secretData(t, clone.Login, "robot", "token")
	requireUnauthorized(t, withCertificateOf(t, clone, source))
	requireUnauthorized(t, clone.WithToken(t, newToken(t, source.Login, "default")))
	requireUnauthorized(t, clone.WithToken(t, sourceToken))
	requireAuthenticated(t, clone.WithToken(t, cloneToken))
	requireUnauthorized(t, source.WithToken(t, cloneToken))
}

func testCloneFromSnapshot(t *testing.T, w stack.Workspace) {
	w.Plugin("snapshot", "dev", "golden").Run(t)
	assertRefused(t, w.TryPatch(t, "dev", `{"from":{"snapshot":"golden"}}`), "spec.from", "only at creation")
	w.Plugin("clone", "golden", "other", "--pod-cidr=10.1.0.0/16").Fails(t, "give no other")
	w.Plugin("clone", "absent", "other").Fails(t, `no Snapshot and no Cluster "absent"`)

	t.Log("another workspace cannot name it")
	bob := shared.Workspace(t, stack.Bound, "bob")
	bob.Apply(t, stack.ClusterYAML("copy", "{from: {snapshot: golden}, networking: {serviceCIDR: 10.96.0.0/20}}"))
	bob.WaitForReady(t, "copy", v1alpha1.ReasonSnapshotNotFound)

	job := w.Plugin("run", "--from-snapshot=golden", "--mount=false", "--", "kubectl", "get", "widgets")
	stack.Contains(t, job.Run(t), "first")
}
