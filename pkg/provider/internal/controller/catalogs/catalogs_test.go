package catalogs

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func TestEveryBoundWorkspaceHasTheCurrentCatalog(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		kcp := kcptest.New(t)
		host := kcp.NewHost(kcptest.HostOptions{})
		var current atomic.Pointer[v1alpha1.CatalogStatus]
		current.Store(&v1alpha1.CatalogStatus{Versions: []string{"v1.35.1+k3s1"}})
		controller := NewController(host.KCP, host.Registry, host.Policies,
			func() v1alpha1.CatalogStatus { return *current.Load() })
		kcptest.Go(t, controller.Run)
		early := kube.Catalogs.On(kcp.Bind("early"))
		host.Start()
		late := kube.Catalogs.On(kcp.Bind("late"))
		requireCurrent := func(when string) {
			kcptest.Advance(2 * time.Second)
			for _, catalogs := range []kube.Client[v1alpha1.Catalog]{early, late} {
				catalog := kcptest.Get(t, catalogs, v1alpha1.CatalogName)
				require.NotNil(t, catalog, when)
				require.Equal(t, *current.Load(), catalog.Status, when)
			}
		}
		requireCurrent("after binding")

		kcptest.Edit(t, early, v1alpha1.CatalogName, func(c *v1alpha1.Catalog) { c.Status.Versions = nil })
		require.NoError(t, late.DeleteUnchanged(t.Context(), kcptest.Get(t, late, v1alpha1.CatalogName)))
		requireCurrent("after a tenant's edit and deletion")

		kcp.Intercept(func(r kcptest.Request) error {
			if r.Resource == "catalogs" {
				return errors.New("kcp is down")
			}
			return nil
		})
		current.Store(&v1alpha1.CatalogStatus{Channels: []v1alpha1.CatalogChannel{
			{Name: "stable", Version: "v1.35.2+k3s1", Paused: "the operator has paused it"},
		}})
		host.KCP.EnqueueAll()
		kcptest.Advance(time.Second)
		kcp.Intercept(nil)
		requireCurrent("after the catalog has changed during an outage")
	})
}

func TestOnlyOneHostWritesACatalog(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		kcp := kcptest.New(t)
		var owner string
		var registries []hosts.Registry
		for _, name := range []string{"a", "b"} {
			host := kcp.NewHost(kcptest.HostOptions{Name: name, MultiHost: true})
			status := v1alpha1.CatalogStatus{Versions: []string{name}}
			desired := func() v1alpha1.CatalogStatus { return status }
			kcptest.Go(t, NewController(host.KCP, host.Registry, host.Policies, desired).Run)
			host.Start()
			registries = append(registries, host.Registry)
		}
		kcptest.Advance(5 * time.Second)
		for _, registry := range registries {
			if registry.OwnsKey("team") {
				owner = registry.Name()
			}
		}

		catalogs := kube.Catalogs.On(kcp.Bind("team"))
		kcptest.Advance(time.Second)
		require.Equal(t, []string{owner}, kcptest.Get(t, catalogs, v1alpha1.CatalogName).Status.Versions)
	})
}

func TestAWorkspaceThatIsBeingUnboundGetsNoCatalog(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		kcp := kcptest.New(t)
		client := kcp.Bind("team")
		bindings := kube.APIBindings.On(client)
		kcptest.Edit(t, bindings, "slipway", func(b *apisv1alpha1.APIBinding) { b.Finalizers = []string{"kcp.io/x"} })
		require.NoError(t, bindings.DeleteUnchanged(t.Context(), kcptest.Get(t, bindings, "slipway")))

		host := kcp.NewHost(kcptest.HostOptions{})
		empty := func() v1alpha1.CatalogStatus { return v1alpha1.CatalogStatus{} }
		kcptest.Go(t, NewController(host.KCP, host.Registry, host.Policies, empty).Run)
		host.Start()
		require.Nil(t, kcptest.Get(t, kube.Catalogs.On(client), v1alpha1.CatalogName))
	})
}
