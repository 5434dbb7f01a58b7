package finalizers

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
	"slipway.dev/slipway/pkg/keeper/internal/managed/managedtest"
)

func clusterWith(t *testing.T, manifests ...string) managed.Clients {
	objects, names := managedtest.New(t, nil, manifests...)
	return managed.Clients{Dynamic: objects, Metadata: names}
}

func get(t *testing.T, c managed.Clients, resource schema.GroupVersionResource) *unstructured.Unstructured {
	object, err := c.Dynamic.Resource(resource).Namespace("ns").Get(t.Context(), "a", metav1.GetOptions{})
	require.NoError(t, err)
	return object
}

func TestOnlyServiceLBsOwnFinalizerIsRemoved(t *testing.T) {
	for name, test := range map[string]struct {
		finalizerBy, addressBy, lease           string
		renewed, keepsFinalizer, keepsAddresses bool
	}{
		"left by serviceLB":                {"k3s", "k3s", "k3s-cloud-controller-manager", true, false, false},
		"served by MetalLB":                {"k3s", "controller", "k3s-cloud-controller-manager", true, false, true},
		"with an operator's lease":         {"k3s", "controller", "cloudflare-operator", true, false, true},
		"with a dead cloud controller":     {"k3s", "controller", "cloud-controller-manager", false, false, true},
		"taken over by a cloud controller": {"k3s", "hcloud", "cloud-controller-manager", true, true, true},
		"set by the tenant's controller":   {"hcloud", "hcloud", "other", true, true, true},
	} {
		bubble.Test(t, func(t *testing.T) {
			c := clusterWith(t, fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {namespace: ns, name: a,
  finalizers: [example.com/other, %[1]s], managedFields: [
    {manager: %[2]s, fieldsV1: {"f:metadata": {"f:finalizers": {'v:"%[1]s"': {}}}}},
    {manager: %[3]s, fieldsV1: {"f:status": {"f:loadBalancer": {"f:ingress": {}}}}}]},
  status: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}}}`, loadBalancerFinalizer, test.finalizerBy, test.addressBy),
				`{apiVersion: coordination.k8s.io/v1, kind: Lease,
  metadata: {namespace: kube-system, name: `+test.lease+`}}`)
			if test.renewed {
				defer time.AfterFunc(time.Minute, func() {
					_, _ = c.Metadata.Resource(leases).Namespace("kube-system").Patch(t.Context(), test.lease,
						types.MergePatchType, []byte(`{"metadata":{"resourceVersion":"99"}}`), metav1.PatchOptions{})
				}).Stop()
			}
			require.NoError(t, ReleaseServiceLB(t.Context(), c))
			service := get(t, c, services)
			require.Contains(t, service.GetFinalizers(), "example.com/other")
			hasFinalizer := slices.Contains(service.GetFinalizers(), loadBalancerFinalizer)
			require.Equal(t, test.keepsFinalizer, hasFinalizer, name)
			addresses, _, _ := unstructured.NestedSlice(service.Object, "status", "loadBalancer", "ingress")
			require.Equal(t, test.keepsAddresses, len(addresses) > 0, name)
		})
	}
}

const (
	deleting   = `, deletionTimestamp: "2026-01-01T00:00:00Z"`
	pushSecret = `{apiVersion: external-secrets.io/v1alpha1, kind: PushSecret,
  metadata: {namespace: ns, name: a, finalizers: [pushsecret.externalsecrets.io/finalizer]%s},
  status: {syncedPushSecrets: {
    ClusterSecretStore/workspace: {
      app: {match: {remoteRef: {remoteKey: slipway-workspace/data/app/db}}},
      apple: {match: {remoteRef: {remoteKey: apple}}}},
    SecretStore/own: {own: {}}, SecretStore/gone: {gone: {}}}}}`
	ownStore = `{apiVersion: external-secrets.io/v1, kind: SecretStore, metadata: {namespace: ns, name: own}}`
)

// recorded returns the secrets that ESO would delete.
func recorded(t *testing.T, c managed.Clients) (keys []string) {
	synced, _, err := unstructured.NestedMap(get(t, c, eso.PushSecrets).Object, "status", "syncedPushSecrets")
	require.NoError(t, err)
	for _, pushed := range synced {
		keys = slices.AppendSeq(keys, maps.Keys(pushed.(map[string]any)))
	}
	return keys
}

func TestADeletedPushSecretKeepsOnlyWhatESOCanDelete(t *testing.T) {
	for name, test := range map[string]struct {
		access   state.Secrets
		deleting string
		want     []string
	}{
		"with all access": {state.Secrets{Enabled: true, Write: true}, deleting, []string{"app", "apple", "own"}},
		"with fewer paths": {
			state.Secrets{Enabled: true, Write: true, Paths: []string{"app"}}, deleting, []string{"app", "own"},
		},
		"read-only":         {state.Secrets{Enabled: true}, deleting, []string{"own"}},
		"not being deleted": {state.Secrets{Enabled: true}, "", []string{"app", "apple", "own", "gone"}},
	} {
		t.Run(name, func(t *testing.T) {
			c := clusterWith(t, fmt.Sprintf(pushSecret, test.deleting), ownStore)
			releaser := ESO{c, slog.New(slog.DiscardHandler)}
			require.NoError(t, releaser.UnblockDeletedPushSecrets(t.Context(), test.access))
			require.ElementsMatch(t, test.want, recorded(t, c))
			require.NotEmpty(t, get(t, c, eso.PushSecrets).GetFinalizers(), "ESO has the rest to delete")
		})
	}
}

func TestSwitchingOffRemovesFinalizersUnlessTheTenantRunsESO(t *testing.T) {
	crd := func(resource schema.GroupVersionResource) string {
		return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: %[1]s.%[2]s, labels: {app.kubernetes.io/managed-by: slipway}},
  spec: {group: %[2]s, names: {plural: %[1]s}, versions: [{name: %[3]s, served: true}]}}`,
			resource.Resource, resource.Group, resource.Version)
	}
	const (
		externalSecret = `{apiVersion: external-secrets.io/v1, kind: ExternalSecret, metadata: {namespace: ns, name: a,
  finalizers: [externalsecrets.external-secrets.io/externalsecret-cleanup, not-external-secrets.io/other]}}`
		namespace = `{apiVersion: v1, kind: Namespace, metadata: {name: ns, finalizers: [external-secrets.io/ces-a]}}`
	)
	for app, kept := range map[string]int{"external-secrets": 1, "other": 0} {
		c := clusterWith(t, crd(eso.PushSecrets), crd(eso.ExternalSecrets),
			fmt.Sprintf(pushSecret, ""), externalSecret, namespace,
			`{apiVersion: apps/v1, kind: Deployment,
  metadata: {namespace: ns, name: a, labels: {app.kubernetes.io/name: `+app+`}}}`)
		require.NoError(t, ESO{c, slog.New(slog.DiscardHandler)}.ReleaseAll(t.Context()))
		require.Len(t, get(t, c, eso.PushSecrets).GetFinalizers(), kept)
		require.Len(t, get(t, c, eso.ExternalSecrets).GetFinalizers(), kept+1)
		ns, err := c.Metadata.Resource(kube.Namespaces.Resource).Get(t.Context(), "ns", metav1.GetOptions{})
		require.NoError(t, err)
		require.Len(t, ns.Finalizers, kept)
		require.ElementsMatch(t, []string{"own", "gone"}, recorded(t, c),
			"no ESO can use the store that has been removed")
	}
}
