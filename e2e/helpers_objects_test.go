//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// credentialYAML returns a Credential with more fields of its spec in YAML's flow style.
func credentialYAML(name, cluster, more string) string {
	return fmt.Sprintf(`{apiVersion: slipway.dev/v1alpha1, kind: Credential, metadata: {name: %s},
  spec: {clusterName: %s, %s}}`, name, cluster, more)
}

func snapshotYAML(name, cluster string) string {
	return fmt.Sprintf(
		"{apiVersion: slipway.dev/v1alpha1, kind: Snapshot, metadata: {name: %s}, spec: {clusterName: %s}}", name,
		cluster)
}

func policyYAML(name, workspace, limits string) string {
	return fmt.Sprintf(`{apiVersion: slipway.dev/v1alpha1, kind: Policy, metadata: {name: %s},
  spec: {workspace: %q, %s}}`, name, workspace, limits)
}

// objectYAML returns an object of the core group that has only a name.
func objectYAML(kind, name string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: %s, metadata: {name: %s}}", kind, name)
}

func secretYAML(name, key, value string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {%s: %q}}", name, key, value)
}

// tokenSecretYAML returns a Secret that Kubernetes fills with a service account's token.
func tokenSecretYAML(name, account string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
  metadata: {name: %s, annotations: {kubernetes.io/service-account.name: %s}}}`, name, account)
}

// bootstrapTokenYAML returns one of Kubernetes' own bootstrap tokens.
func bootstrapTokenYAML(id string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, type: bootstrap.kubernetes.io/token,
  metadata: {name: bootstrap-token-%[1]s, namespace: kube-system},
  stringData: {token-id: %[1]s, token-secret: 0123456789abcdef}}`, id)
}

const widgetCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`

// everyByte is a string of all 256 byte values.
var everyByte = func() string {
	all := make([]byte, 256)
	for i := range all {
		all[i] = byte(i)
	}
	return string(all)
}()

// jsonPath reads objects with kubectl, and returns the result of a JSONPath template.
func jsonPath(t *testing.T, login stack.Login, template string, object ...string) string {
	t.Helper()
	return login.Kubectl(append([]string{"get", "-o", "jsonpath=" + template}, object...)...).Run(t)
}

// assertRefused checks that a request has failed, with each of wanted in its error.
func assertRefused(t *testing.T, err error, wanted ...string) {
	t.Helper()
	if assert.Error(t, err) {
		stack.Contains(t, err.Error(), wanted...)
	}
}

func createConfigMap(t *testing.T, c stack.Cluster, name string) {
	t.Helper()
	c.Apply(t, objectYAML("ConfigMap", name))
}

func requireConfigMap(t *testing.T, login stack.Login, name string) {
	t.Helper()
	require.NoError(t, login.GetJSON(t, configMapsPath+"/"+name, nil))
}

// waitForConfigMap is requireConfigMap for a cluster that may not be reachable yet.
func waitForConfigMap(t *testing.T, login stack.Login, name string) {
	t.Helper()
	stack.Eventually(t, "the ConfigMap "+name, func() error { return login.GetJSON(t, configMapsPath+"/"+name, nil) })
}

func requireNoConfigMap(t *testing.T, login stack.Login, name string) {
	t.Helper()
	err := login.GetJSON(t, configMapsPath+"/"+name, nil)
	require.True(t, apierrors.IsNotFound(err), "want no ConfigMap %s, got %v", name, err)
}

// listConfigMaps returns the names of the ConfigMaps in the default namespace, and the list's revision.
func listConfigMaps(t *testing.T, login stack.Login) (names sets.Set[string], revision int64) {
	t.Helper()
	list, err := login.Client(t).CoreV1().ConfigMaps("default").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	names = sets.New[string]()
	for _, item := range list.Items {
		names.Insert(item.Name)
	}
	revision, err = strconv.ParseInt(list.ResourceVersion, 10, 64)
	require.NoError(t, err)
	return names, revision
}

// requireRevisionExpired checks that a watch from a revision before a restore gets a 410, so that clients list again.
func requireRevisionExpired(t *testing.T, c stack.Cluster, revision int64) {
	t.Helper()
	options := metav1.ListOptions{ResourceVersion: fmt.Sprint(revision), TimeoutSeconds: new(int64(30))}
	events, err := c.Client(t).CoreV1().ConfigMaps("default").Watch(t.Context(), options)
	if err == nil {
		defer events.Stop()
		err = apierrors.FromObject((<-events.ResultChan()).Object)
	}
	require.True(t, apierrors.IsResourceExpired(err), "a watch from %d: %v", revision, err)

	_, current := listConfigMaps(t, c.Login)
	require.Greater(t, current, revision)
}

// secretData waits until a Secret in the default namespace has a key, and returns the value.
func secretData(t *testing.T, login stack.Login, name, key string) string {
	t.Helper()
	var secret corev1.Secret
	stack.Eventually(t, "the Secret "+name, func() error {
		err := login.GetJSON(t, "/api/v1/namespaces/default/secrets/"+name, &secret)
		return cmp.Or(err, stack.Expect(secret.Data[key] != nil, "it has no key %s", key))
	})
	return string(secret.Data[key])
}

// waitForSecretValue waits until a Secret in the default namespace has a value.
func waitForSecretValue(t *testing.T, c stack.Cluster, name, key, want string) {
	t.Helper()
	stack.Eventually(t, "the value of the Secret "+name, func() error {
		got := secretData(t, c.Login, name, key)
		return stack.Expect(got == want, "%s is %q", key, got)
	})
}

// vaultPassword reads the key "password" of a secret in the workspace's Vault.
func vaultPassword(t *testing.T, w stack.Workspace, path string, flags ...string) string {
	t.Helper()
	return strings.TrimSpace(w.Secret(append([]string{"get", path, "password"}, flags...)...).Run(t))
}

// newToken returns a new token of a service account.
func newToken(t *testing.T, login stack.Login, account string, flags ...string) string {
	t.Helper()
	return strings.TrimSpace(login.Kubectl(append([]string{"create", "token", account}, flags...)...).Run(t))
}

// serviceAccountLogin returns a login with a new token of a service account.
func serviceAccountLogin(t *testing.T, c stack.Cluster, account string) stack.Login {
	t.Helper()
	return c.WithToken(t, newToken(t, c.Login, account))
}

// tokenSecretLogin returns a login with the token in a Secret of tokenSecretYAML.
func tokenSecretLogin(t *testing.T, c stack.Cluster, secret string) stack.Login {
	t.Helper()
	return c.WithToken(t, secretData(t, c.Login, secret, "token"))
}

// newCredential creates a Credential, and returns its kubeconfig.
func newCredential(t *testing.T, w stack.Workspace, name, cluster, more string) stack.Login {
	t.Helper()
	w.Apply(t, credentialYAML(name, cluster, more))
	return credentialLogin(t, w, name)
}

// credentialLogin waits until a Credential is Ready, and returns its kubeconfig.
func credentialLogin(t *testing.T, w stack.Workspace, name string) stack.Login {
	t.Helper()
	w.Wait(t, "condition=Ready", "credential", name)
	return w.Instance.Login(t, []byte(secretData(t, w.Login, name+"-credential", v1alpha1.KubeconfigKey)))
}

// waitForObjectReason waits for the reason of the first condition of an object such as a Snapshot or a Credential.
func waitForObjectReason(t *testing.T, w stack.Workspace, kind, name, reason string) {
	t.Helper()
	w.Wait(t, "jsonpath={.status.conditions[0].reason}="+reason, kind, name)
}

// requestSnapshots creates ten Snapshots of a cluster without waiting for them, and returns their names.
func requestSnapshots(t *testing.T, w stack.Workspace, cluster, prefix string) (names []string) {
	t.Helper()
	var manifests []string
	for i := range 10 {
		names = append(names, fmt.Sprint(prefix, "-", i))
		manifests = append(manifests, snapshotYAML(names[i], cluster))
	}
	w.Apply(t, manifests...)
	return names
}

func waitForSnapshots(t *testing.T, w stack.Workspace, names ...string) {
	t.Helper()
	w.Wait(t, "condition=Ready", append([]string{"snapshot"}, names...)...)
}

// deletedClusters returns the names that the workspace's deleted Clusters had, with the last deletion first.
func deletedClusters(t *testing.T, w stack.Workspace) []string {
	t.Helper()
	return strings.Fields(w.Plugin("list", "--deleted", "-o", "jsonpath={.items[*].status.clusterName}").Run(t))
}

func waitForDeletedClusters(t *testing.T, w stack.Workspace, want ...string) {
	t.Helper()
	stack.Eventually(t, fmt.Sprint("the deleted clusters ", want), func() error {
		got := deletedClusters(t, w)
		return stack.Expect(slices.Equal(got, want), "there are %v", got)
	})
}

// createConcurrently creates the Clusters c0, c1 and so on, all at the same time.
func createConcurrently(t *testing.T, w stack.Workspace, count int, spec string) {
	t.Helper()
	var group errgroup.Group
	api := w.Client(t).RESTClient()
	for n := range count {
		group.Go(func() error {
			return api.Post().AbsPath(stack.APIPath, "clusters").SetHeader("Content-Type", "application/yaml").
				Body([]byte(stack.ClusterYAML(fmt.Sprint("c", n), spec))).Do(t.Context()).Error()
		})
	}
	require.NoError(t, group.Wait())
}

// waitForReadyReasons waits until each reason of Ready has its number of Clusters, and returns their names by reason.
func waitForReadyReasons(t *testing.T, w stack.Workspace, want map[string]int) (names map[string][]string) {
	t.Helper()
	stack.Eventually(t, fmt.Sprint(want), func() error {
		var clusters v1alpha1.ClusterList
		require.NoError(t, w.GetJSON(t, stack.APIPath+"/clusters", &clusters))
		counts := map[string]int{}
		names = map[string][]string{}
		for _, cluster := range clusters.Items {
			ready := meta.FindStatusCondition(cluster.Status.Conditions, v1alpha1.ConditionReady)
			reason := cmp.Or(ready, &metav1.Condition{}).Reason
			counts[reason]++
			names[reason] = append(names[reason], cluster.Name)
		}
		return stack.Expect(maps.Equal(counts, want), "there are %v", counts)
	})
	return names
}

// requireControllersAct creates a namespace, and checks that the controller manager acts on it under a new lease. A
// controller manager that had waited for a dead slot's lease to expire would have recorded a transition.
func requireControllersAct(t *testing.T, c stack.Cluster, namespace string) {
	t.Helper()
	c.Apply(t, objectYAML("Namespace", namespace))
	stack.Eventually(t, "the default service account", func() error {
		return c.GetJSON(t, "/api/v1/namespaces/"+namespace+"/serviceaccounts/default", nil)
	})

	leases := c.Client(t).CoordinationV1().Leases("kube-system")
	lease, err := leases.Get(t.Context(), "kube-controller-manager", metav1.GetOptions{})
	require.NoError(t, err)
	require.Zero(t, *lease.Spec.LeaseTransitions, "the controller manager had to take over the dead slot's lease")
}
