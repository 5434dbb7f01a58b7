package stack

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
)

const clustersPath = APIPath + "/clusters"

// Cluster is a cluster's admin login, and its object as it was when the login was fetched.
type Cluster struct {
	Login
	*v1alpha1.Cluster
}

// ID returns the cluster's id.
func (c Cluster) ID() string { return c.Status.ID }

// ClusterYAML returns a Cluster with a spec in YAML's flow style.
func ClusterYAML(name, spec string) string {
	return fmt.Sprintf("apiVersion: slipway.dev/v1alpha1\nkind: Cluster\nmetadata: {name: %q}\nspec: %s\n", name, spec)
}

// Create creates a Cluster with the plugin, which waits until it is Ready.
func (w Workspace) Create(t *testing.T, name string, flags ...string) Cluster {
	t.Helper()
	w.Plugin(append([]string{"create", name}, flags...)...).Run(t)
	return w.Connect(t, name)
}

// CreateMinimal is Create with no secrets and no mount, which together are a third of the cost of a new cluster.
func (w Workspace) CreateMinimal(t *testing.T, name string, flags ...string) Cluster {
	t.Helper()
	return w.Create(t, name, append([]string{"--secrets=false", "--mount=false"}, flags...)...)
}

// Connect fetches a Cluster's admin kubeconfig with the plugin.
func (w Workspace) Connect(t *testing.T, name string) Cluster {
	t.Helper()
	return Cluster{w.Instance.Login(t, []byte(w.Plugin("kubeconfig", name).Run(t))), w.Get(t, name)}
}

// Get reads a Cluster.
func (w Workspace) Get(t *testing.T, name string) *v1alpha1.Cluster {
	t.Helper()
	var cluster v1alpha1.Cluster
	require.NoError(t, w.GetJSON(t, clustersPath+"/"+name, &cluster))
	return &cluster
}

// Patch merges a JSON patch into a Cluster's spec.
func (w Workspace) Patch(t *testing.T, name, spec string) {
	t.Helper()
	require.NoError(t, w.TryPatch(t, name, spec))
}

// TryPatch is Patch for a change that the server may refuse.
func (w Workspace) TryPatch(t *testing.T, name, spec string) error {
	t.Helper()
	return w.mergePatch(t, clustersPath+"/"+name, `{"spec":`+spec+`}`)
}

// PatchStatus merges a JSON patch into a Cluster's status, as any tenant can. kcp v0.26 mistakes
// "clusters/NAME/status" for the path of a workspace, so the request names the resource by its identity hash.
func (w Workspace) PatchStatus(t *testing.T, name, status string) {
	t.Helper()
	const identityPath = `jsonpath={.items[*].status.boundResources[?(@.resource=="clusters")].schema.identityHash}`
	identity := w.Kubectl("get", "apibindings", "-o", identityPath).Run(t)
	require.NoError(t, w.mergePatch(t, clustersPath+":"+identity+"/"+name+"/status", `{"status":`+status+`}`))
}

// WaitForCluster watches a Cluster until check returns nil, and returns the object that passed.
func (w Workspace) WaitForCluster(t *testing.T, name string, check func(*v1alpha1.Cluster) error) *v1alpha1.Cluster {
	t.Helper()
	return watchUntil(t, w.Login, clustersPath, name, check)
}

// WaitForReason watches until a Cluster's condition has a reason for the current spec, with each of wanted in its
// message. It returns the message.
func (w Workspace) WaitForReason(t *testing.T, name, conditionType, reason string, wanted ...string) string {
	t.Helper()
	cluster := w.WaitForCluster(t, name, func(cluster *v1alpha1.Cluster) error {
		condition := meta.FindStatusCondition(cluster.Status.Conditions, conditionType)
		if condition == nil || condition.Reason != reason {
			return fmt.Errorf("want %s with the reason %s in %v", conditionType, reason, cluster.Status.Conditions)
		}
		if observed := max(condition.ObservedGeneration,
			cluster.Status.ObservedGeneration); observed < cluster.Generation {
			return fmt.Errorf("the status is for generation %d of %d", observed, cluster.Generation)
		}
		return expectSubstrings(condition.Message, wanted)
	})
	return meta.FindStatusCondition(cluster.Status.Conditions, conditionType).Message
}

// WaitForReady is WaitForReason for the condition Ready.
func (w Workspace) WaitForReady(t *testing.T, name, reason string, wanted ...string) string {
	t.Helper()
	return w.WaitForReason(t, name, v1alpha1.ConditionReady, reason, wanted...)
}

// WaitForUpToDate is WaitForReason for the condition UpToDate.
func (w Workspace) WaitForUpToDate(t *testing.T, name, reason string, wanted ...string) string {
	t.Helper()
	return w.WaitForReason(t, name, v1alpha1.ConditionUpToDate, reason, wanted...)
}

// Virtual returns the workspace's user at a cluster's status.URL.
func (w Workspace) Virtual(t *testing.T, c Cluster) Login {
	t.Helper()
	return w.WithConfig(t, func(server *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		authority := []byte(c.Status.URLCertificateAuthority)
		*server = clientcmdapi.Cluster{Server: c.Status.URL, CertificateAuthorityData: authority}
	})
}

// Mount returns the workspace's user in a cluster's child workspace.
func (w Workspace) Mount(t *testing.T, c Cluster) Login {
	t.Helper()
	return w.In(t, w.Path+":"+c.Name).Login
}
