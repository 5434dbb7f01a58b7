//go:build e2e

package e2e

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// withKeyOf returns a login that goes to one cluster, and trusts it, with another's credential.
func withKeyOf(t *testing.T, to, holder stack.Cluster) stack.Login {
	t.Helper()
	config := holder.Config(t)
	return to.Edited(t, func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		user.ClientCertificateData, user.ClientKeyData = config.CertData, config.KeyData
	})
}

func refused(t *testing.T, login stack.Login) {
	t.Helper()
	login.Kubectl("get", "--raw", "/api/v1/namespaces").Fails(t, "You must be logged in")
}

func TestTwoWorkspacesEachGetTheirOwnCluster(t *testing.T) {
	t.Parallel()
	typed := shared.Workspace(t, stack.Bound, "alice")
	plain := shared.Workspace(t, stack.Unbound, "bob")
	for _, args := range [][]string{{"create", "dev"}, {"list"}, {"delete", "dev"}, {"kubeconfig", "dev"}} {
		plain.Kubectl(append([]string{"slipway"}, args...)...).Fails(t, plain.Path+" is not bound", "kubectl slipway bind")
	}
	stack.Contains(t, plain.Kubectl("slipway", "bind").Run(t), "secrets", "events", "logicalclusters", "workspaces", "Accepted")

	typed.Apply(t, "{apiVersion: slipway.dev/v1alpha1, kind: Cluster, metadata: {name: dev}}")
	b := plain.Create(t, "dev", "--service-cidr=10.99.0.0/24", "--pod-cidr=10.100.0.0/16", "--dns-domain=bob.test")
	typed.Await(t, "condition=Ready", "cluster", "dev")
	a := typed.Open(t, "dev")

	if a.ID() == "" || a.ID() == b.ID() {
		t.Errorf("the ids are %q and %q", a.ID(), b.ID())
	}
	if bytes.Equal(a.Config(t).CAData, b.Config(t).CAData) {
		t.Error("both have the same CA")
	}
	a.Kubectl("create", "configmap", "only-in-a").Run(t)
	b.Kubectl("get", "configmap", "only-in-a").Fails(t, "NotFound")
	refused(t, withKeyOf(t, a, b))
	refused(t, withKeyOf(t, b, a))

	t.Run("networking applies", func(t *testing.T) {
		for cluster, want := range map[stack.Cluster]string{a: "10.43.0.1", b: "10.99.0.1"} {
			if got := cluster.Kubectl("get", "service", "kubernetes", "-o", "jsonpath={.spec.clusterIP}").Run(t); got != want {
				t.Errorf("the kubernetes Service has %s, not %s", got, want)
			}
		}
		b.Await(t, "create", "configmap", "cluster-dns", "-n", "kube-system")
		stack.Contains(t, b.Kubectl("get", "configmap", "cluster-dns", "-n", "kube-system", "-o", "yaml").Run(t), "bob.test")
		b.Apply(t, "{apiVersion: v1, kind: Node, metadata: {name: unreal}}")
		b.Await(t, "jsonpath={.spec.podCIDR}=10.100.0.0/24", "node", "unreal")
	})
	t.Run("the status tells", func(t *testing.T) {
		if s := a.Status; s.Phase != v1alpha1.ClusterReady || s.Version != stable || s.Endpoint != a.Config(t).Host || s.TLSServerName != a.Config(t).ServerName || s.ObservedGeneration != 1 {
			t.Errorf("the status is %+v", s)
		}
		stack.Contains(t, typed.Kubectl("get", "clusters").Run(t), "PHASE", "Ready", stable)
		stack.Contains(t, typed.Kubectl("slipway", "list", "-o", "wide").Run(t), "dev", "Serving", a.ID())
		stack.Contains(t, typed.Kubectl("slipway", "list", "-o", "jsonpath={.items[0].status.id}").Run(t), a.ID())
		stack.Contains(t, typed.Kubectl("get", "events").Run(t), "Starting", "Issued", "Serving")
		stack.Contains(t, stack.Slipway("status", "--state-dir", shared.Dir).Run(t), typed.Path, plain.Path)
	})
	t.Run("secrets are encrypted, in private files", func(t *testing.T) {
		a.Kubectl("create", "secret", "generic", "s", "--from-literal=k=a-secret-value").Run(t)
		a.Kubectl("create", "configmap", "c", "--from-literal=k=a-public-value").Run(t)
		var stored []byte
		stack.Must(t, filepath.WalkDir(shared.ClusterDir(a.ID()), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.Name() == "slots" {
				return fs.SkipDir
			}
			if info, err := entry.Info(); err == nil && info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s has mode %s", path, info.Mode())
			}
			if strings.HasPrefix(entry.Name(), "state.db") && !strings.HasSuffix(path, "-shm") {
				content, err := os.ReadFile(path)
				stored = append(stored, content...)
				return err
			}
			return nil
		}))
		if !bytes.Contains(stored, []byte("a-public-value")) || bytes.Contains(stored, []byte("a-secret-value")) {
			t.Error("want the ConfigMap's value in the datastore, and not the Secret's")
		}
	})
}

func TestEverythingWorksAtTheInstantOfReady(t *testing.T) {
	t.Parallel()
	w := shared.Workspace(t, stack.Bound, "alice")
	w.Kubectl("slipway", "create", "dev", "--wait=false").Run(t)
	c := w.Open(t, "dev")
	client := c.Client(t)
	w.Await(t, "condition=Ready", "cluster", "dev")

	// With no retry: this one needs the default service account.
	_, err := client.CoreV1().Pods("default").Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "first"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "none"}}},
	}, metav1.CreateOptions{})
	stack.Must(t, err)
	c.Apply(t, `
apiVersion: v1
kind: Namespace
metadata: {name: app}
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`)
	c.Await(t, "condition=Established", "crd", "widgets.example.com")
	c.Apply(t, "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w, namespace: app}}")
	c.Await(t, "jsonpath={.status.replicas}=2", "deployment", "web", "-n", "app")
	c.Await(t, "jsonpath={.status.replicas}=2", "replicasets", "-l", "app=web", "-n", "app")
	c.Await(t, "condition=PodScheduled=false", "pods", "-l", "app=web", "-n", "app")
	if phases := c.Kubectl("get", "pods", "-n", "app", "-o", "jsonpath={.items[*].status.phase}").Run(t); phases != "Pending Pending" {
		t.Errorf("the pods are %q", phases)
	}
	awaitK3sRights(t, c)
	c.Kubectl("delete", "namespace", "app", "--timeout", stack.Patience.String()).Run(t)
	c.Kubectl("get", "namespace", "app").Fails(t, "NotFound")
}
