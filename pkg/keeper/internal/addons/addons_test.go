package addons

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/nodes/baseline"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
	"slipway.dev/slipway/pkg/keeper/internal/managed/managedtest"
)

const (
	configMap  = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {key: first}}"
	namespace  = "{apiVersion: v1, kind: Namespace, metadata: {name: a}}"
	apiService = "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: a}}"
)

var configMaps = kube.ConfigMaps.Resource

// fixture is an applier for a cluster in memory.
type fixture struct {
	t       *testing.T
	applier *applier
	client  *fake.FakeDynamicClient
}

func newFixture(t *testing.T, existing ...string) *fixture {
	client, names := managedtest.New(t, []schema.GroupVersionResource{nodes}, existing...)
	// The fake client cannot create an object by server-side apply.
	client.PrependReactor("patch", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		patch := action.(clienttesting.PatchAction)
		if patch.GetPatchType() != types.ApplyPatchType {
			return false, nil, nil
		}
		o := managedtest.Object(t, string(patch.GetPatch()))
		o.SetNamespace(patch.GetNamespace())
		_ = client.Tracker().Delete(patch.GetResource(), o.GetNamespace(), o.GetName())
		return true, o, client.Tracker().Create(patch.GetResource(), o, o.GetNamespace())
	})
	discover := func(string) (*metav1.APIResourceList, error) {
		return &metav1.APIResourceList{APIResources: []metav1.APIResource{
			{Name: "configmaps", Kind: "ConfigMap", Namespaced: true},
			{Name: "namespaces/status", Kind: "Namespace"},
			{Name: "namespaces", Kind: "Namespace"},
			{Name: "apiservices", Kind: "APIService"},
		}}, nil
	}
	host, err := state.Open(t.TempDir())
	require.NoError(t, err)
	dir := host.Cluster(state.NewID())
	require.NoError(t, os.MkdirAll(filepath.Dir(dir.BaselineFile()), 0o700))
	clients := managed.Clients{Dynamic: client, Metadata: names}
	return &fixture{t, &applier{dir: dir, clients: clients, discover: discover}, client}
}

// apply applies a baseline of these manifests.
func (f *fixture) apply(manifests ...string) (edited []baseline.Ref, err error) {
	cluster := &state.Cluster{Network: state.Network{ServiceCIDR: "10.43.0.0/16"}}
	cluster.Nodes.Manifests = filepath.Join(f.t.TempDir(), "manifests.json")
	require.NoError(f.t, state.Write(cluster.Nodes.Manifests, &baseline.Manifests{
		K3s: map[string]string{"rolebindings.yaml": "", "coredns.yaml": ""},
		Own: map[string]string{"own.yaml": "---\n" + strings.Join(manifests, "\n---\n")},
	}))
	f.client.ClearActions()
	return f.applier.applyBaseline(f.t.Context(), cluster)
}

// writesFor returns the writes that a successful apply makes. An object that is applied gets two patches.
func (f *fixture) writesFor(manifests ...string) []string {
	_, err := f.apply(manifests...)
	require.NoError(f.t, err)
	return slices.Compact(managedtest.Writes(f.client))
}

func (f *fixture) editConfigMap() {
	const patch = `{"data": {"key": "edited"},
		"metadata": {"managedFields": [{"manager": "kubectl", "fieldsV1": {"f:data": {}}}]}}`
	_, err := f.client.Resource(configMaps).Namespace("default").
		Patch(f.t.Context(), "a", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	require.NoError(f.t, err)
}

func TestAnObjectIsAppliedOnlyWhenItIsMissingOrItsManifestChanges(t *testing.T) {
	f := newFixture(t)
	applied := []string{"patch configmaps"}
	require.Equal(t, applied, f.writesFor(configMap))
	require.Empty(t, f.writesFor(configMap))

	newer := strings.Replace(configMap, "first", "second", 1)
	require.Equal(t, applied, f.writesFor(newer))
	require.NoError(t, f.client.Tracker().Delete(configMaps, "default", "a"))
	require.Equal(t, applied, f.writesFor(newer))
}

func TestAnEditedObjectIsNeitherAppliedNorPruned(t *testing.T) {
	f := newFixture(t)
	f.writesFor(configMap)
	f.editConfigMap()
	edited, err := f.apply(strings.Replace(configMap, "first", "second", 1))
	require.NoError(t, err)
	require.Equal(t, []baseline.Ref{{APIVersion: "v1", Kind: "ConfigMap", Name: "a"}}, edited)
	require.Empty(t, managedtest.Writes(f.client))
	require.Empty(t, f.writesFor())
}

func TestWhatK3sHasAppliedIsNotReportedAsEdited(t *testing.T) {
	f := newFixture(t, `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: a,
  annotations: {objectset.rio.cattle.io/owner-namespace: kube-system}}}`)
	edited, err := f.apply(configMap)
	require.NoError(t, err)
	require.Empty(t, edited)
	require.Empty(t, managedtest.Writes(f.client))
}

func TestPruningSparesNamespacesAndIsRetried(t *testing.T) {
	f := newFixture(t)
	f.writesFor(namespace, configMap)
	refuse := true
	f.client.PrependReactor("delete", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
		return refuse, nil, errors.New("denied")
	})
	_, err := f.apply()
	require.EqualError(t, err, "cannot remove the ConfigMap a: denied")

	refuse = false
	require.Equal(t, []string{"delete configmaps"}, f.writesFor())
}

func TestAnObjectInAnotherVersionIsNotObsolete(t *testing.T) {
	a, b := baseline.Ref{APIVersion: "x/v1", Name: "a"}, baseline.Ref{APIVersion: "x/v1", Name: "b"}
	require.Equal(t, []baseline.Ref{b}, obsolete([]baseline.Ref{a, b}, []baseline.Ref{{APIVersion: "x/v2", Name: "a"}}))
}

func TestAnAPIServiceExistsOnlyWhileThereIsANode(t *testing.T) {
	require.Empty(t, newFixture(t).writesFor(apiService))

	f := newFixture(t, "{apiVersion: v1, kind: Node, metadata: {name: node}}")
	require.Equal(t, []string{"patch apiservices"}, f.writesFor(apiService))
	require.NoError(t, f.client.Tracker().Delete(nodes, "", "node"))
	require.Equal(t, []string{"delete apiservices"}, f.writesFor(apiService))
}

func TestAnUnknownKindFailsOnlyItsOwnObject(t *testing.T) {
	f := newFixture(t)
	_, err := f.apply("{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}", configMap)
	require.EqualError(t, err, "cannot apply the Widget w: the cluster has no such kind")
	require.Contains(t, managedtest.Writes(f.client), "patch configmaps")
	require.Empty(t, f.writesFor(configMap))
}

func TestNodesCanJoinUnlessTheCoreObjectsFail(t *testing.T) {
	core, addon := errors.New("core"), errors.New("add-on")
	const failed = v1alpha1.ReasonApplyFailed
	require.Equal(t, keeperlink.Addons{Reason: failed, Message: "core"}, statusOf(core, addon, nil))
	require.Equal(t, keeperlink.Addons{Joinable: true, Reason: failed, Message: "add-on"}, statusOf(nil, addon, nil))

	status := statusOf(nil, nil, []baseline.Ref{{Kind: "Deployment", Name: "coredns"}})
	require.True(t, status.Joinable)
	require.Equal(t, v1alpha1.ReasonApplied, status.Reason)
	require.Contains(t, status.Message, "the Deployment coredns is the tenant's own")
}
