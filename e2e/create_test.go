//go:build e2e

package e2e

import (
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// TestCreate is the main job, and the only e2e test of "make check": two workspaces each get their own cluster.
func TestCreate(t *testing.T) {
	parallel(t, 30*time.Second)
	alice, bob := shared.Workspace(t, stack.Bound, "alice"), shared.Workspace(t, stack.Unbound, "bob")
	for _, args := range [][]string{{"create", "dev"}, {"list"}, {"delete", "dev"}, {"kubeconfig", "dev"}} {
		bob.Plugin(args...).Fails(t, bob.Path+" is not bound", "kubectl slipway bind")
	}
	stack.Contains(t, bob.Plugin("bind").Run(t), "secrets", "events", "logicalclusters", "workspaces", "Accepted")
	bob.Plugin("create", "dev", "--wait=false",
		"--service-cidr=10.99.0.0/24", "--pod-cidr=10.100.0.0/16", "--dns-domain=bob.test").Run(t)

	// The first write follows Ready at once, with no retry. A pod needs the default service account.
	alice.Apply(t, "{apiVersion: slipway.dev/v1alpha1, kind: Cluster, metadata: {name: dev}}")
	pods := alice.Connect(t, "dev").Client(t).CoreV1().Pods("default")
	alice.WaitForReady(t, "dev", v1alpha1.ReasonServing)
	_, err := pods.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "first"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "none"}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)

	bob.Wait(t, "condition=Ready", "cluster", "dev")
	a, b := alice.Connect(t, "dev"), bob.Connect(t, "dev")

	t.Run("the controllers act", func(t *testing.T) { testControllers(t, a) })
	t.Run("the clusters are separate", func(t *testing.T) {
		require.NotEmpty(t, a.ID())
		require.NotEqual(t, a.ID(), b.ID())
		require.NotEqual(t, a.Config(t).CAData, b.Config(t).CAData)
		a.Kubectl("create", "configmap", "only-in-a").Run(t)
		requireNoConfigMap(t, b.Login, "only-in-a")
		requireUnauthorized(t, withCertificateOf(t, a, b))
		requireUnauthorized(t, withCertificateOf(t, b, a))
	})
	t.Run("networking applies", func(t *testing.T) {
		assert.Equal(t, "10.43.0.1", jsonPath(t, a.Login, "{.spec.clusterIP}", "service/kubernetes"))
		assert.Equal(t, "10.99.0.1", jsonPath(t, b.Login, "{.spec.clusterIP}", "service/kubernetes"))
		b.Kubectl("get", "configmap", "cluster-dns", "-n", "kube-system", "-o", "yaml").Retry(t, "bob.test")
		b.Apply(t, objectYAML("Node", "unreal"))
		b.Wait(t, "jsonpath={.spec.podCIDR}=10.100.0.0/24", "node", "unreal")
	})
	t.Run("the status describes the cluster", func(t *testing.T) {
		assert.Equal(t, v1alpha1.ClusterReady, a.Status.Phase)
		assert.Equal(t, stable, a.Status.Version)
		assert.Equal(t, a.Config(t).Host, a.Status.Endpoint)
		assert.Equal(t, a.Config(t).ServerName, a.Status.TLSServerName)
		assert.EqualValues(t, 1, a.Status.ObservedGeneration)
		stack.Contains(t, alice.Kubectl("get", "clusters").Run(t), "PHASE", "Ready", stable)
		stack.Contains(t, alice.Plugin("list", "-o", "wide").Run(t), "dev", "Serving", a.ID())
		stack.Contains(t, alice.Plugin("list", "-o", "jsonpath={.items[0].status.id}").Run(t), a.ID())
		alice.Kubectl("get", "events").Retry(t, "Starting", "Issued", "Serving")
		stack.Contains(t, shared.Slipway("status").Run(t), alice.Path, bob.Path)
	})
	t.Run("secrets are encrypted, in private files", func(t *testing.T) { testDataAtRest(t, a) })
}

func testControllers(t *testing.T, c stack.Cluster) {
	c.Kubectl("apply", "-f", "-").WithStdin(widgetCRD + `---
{apiVersion: v1, kind: Namespace, metadata: {name: app}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: app}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: none}]}
`).Run(t)
	c.Wait(t, "condition=Established", "crd", "widgets.example.com")
	c.Apply(t, "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w, namespace: app}}")
	c.Wait(t, "jsonpath={.status.replicas}=2", "deployment", "web", "-n", "app")
	c.Wait(t, "jsonpath={.status.replicas}=2", "replicasets", "-l", "app=web", "-n", "app")
	c.Wait(t, "condition=PodScheduled=false", "pods", "-l", "app=web", "-n", "app")
	assert.Equal(t, "Pending Pending", jsonPath(t, c.Login, "{.items[*].status.phase}", "pods", "-n", "app"))

	// k3s exits after 15 minutes without the right to watch EndpointSlices. Only its tunnel watches them by namespace.
	tunnelWatch := regexp.MustCompile(
		`(?m)^apiserver_longrunning_requests\{.*resource="endpointslices",scope="namespace",.*verb="WATCH".*\} 1$`)
	stack.Eventually(t, "k3s to have its rights", func() error {
		_, metrics := get(t, c.Config(t), "/metrics")
		return stack.Expect(tunnelWatch.MatchString(metrics), "its tunnel watches nothing")
	})

	c.Kubectl("delete", "namespace", "app", "--timeout", stack.Timeout.String()).Run(t)
	c.Kubectl("get", "namespace", "app").Fails(t, "NotFound")
}

func testDataAtRest(t *testing.T, c stack.Cluster) {
	c.Apply(t, secretYAML("s", "k", "a-secret-value"))
	c.Kubectl("create", "configmap", "c", "--from-literal=k=a-public-value").Run(t)

	var stored strings.Builder
	require.NoError(t, filepath.WalkDir(shared.ClusterDir(c.ID()),
		func(path string, entry fs.DirEntry, err error) error {
			if err != nil {
				return fs.SkipDir
			}
			if info, err := entry.Info(); err == nil {
				assert.Zero(t, info.Mode().Perm()&0o077, "%s has mode %s", path, info.Mode())
			}
			if strings.HasPrefix(entry.Name(), "state.db") && !strings.HasSuffix(path, "-shm") {
				stored.WriteString(readFile(t, path))
			}
			return nil
		}))
	assert.True(t, strings.Contains(stored.String(), "a-public-value"), "the datastore lacks the ConfigMap's value")
	assert.False(t, strings.Contains(stored.String(), "a-secret-value"), "the datastore has the Secret's value")
}
