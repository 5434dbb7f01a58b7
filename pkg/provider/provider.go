// Package provider turns the objects of every bound workspace into what a host should run, and
// reports back on them.
//
// It is the only part of Slipway that watches kcp, and it is in no request's path: clusters serve
// without it, and it adopts their keepers when it starts.
package provider

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/catalog"
	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/pki"
	"slipway.dev/slipway/pkg/internal/recovery"
	"slipway.dev/slipway/pkg/internal/sandbox"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/catalogs"
	"slipway.dev/slipway/pkg/provider/internal/cluster"
	"slipway.dev/slipway/pkg/provider/internal/fleet"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/snapshots"
	"slipway.dev/slipway/pkg/provider/internal/vaults"
)

// Run reconciles until ctx ends. It leaves the clusters, and the vault server, running.
func Run(ctx context.Context, config Config) error {
	if err := config.complete(); err != nil {
		return err
	}
	vaultServer, err := config.vaultServer()
	if err != nil {
		return err
	}
	dir, err := state.Open(config.StateDir)
	if err != nil {
		return err
	}
	lock, err := dir.Claim(state.RoleProvider)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := sandbox.Check(ctx); err != nil {
		return err
	}
	snapshotSettings, err := config.Snapshots.settings(ctx, dir)
	if err != nil {
		return err
	}
	capacity, err := config.capacity()
	if err != nil {
		return err
	}
	source := catalog.Source{File: config.CatalogFile, K3s: config.K3s, KeepIn: dir.Path("k3s")}
	versions, err := source.Load(ctx, config.Progress)
	if err != nil {
		return err
	}
	if err := dir.Sweep(); err != nil {
		slog.Error("remove what a killed provider left", "error", err)
	}

	names, err := publishHost(dir, config)
	if err != nil {
		return err
	}

	routes, nodeClasses, err := config.prepareNodes(ctx, dir)
	if err != nil {
		return err
	}

	kcp, err := kcpwatch.New(config.KCP)
	if err != nil {
		return err
	}
	var clusters *cluster.Controller
	copies, err := snapshots.NewController(snapshots.Config{
		KCP: kcp, Dir: dir, Settings: snapshotSettings, Retention: config.Snapshots.Retention, Changed: func(key kcpwatch.Key) { clusters.ClusterChanged(key) },
	})
	if err != nil {
		return err
	} else if err := state.Write(dir.SnapshotSettingsFile(), &snapshotSettings); err != nil {
		return err
	}
	workspaceVaults := vaults.NewController(vaults.Config{
		KCP: kcp, Dir: dir, Snapshots: copies, FrontURL: names.FrontURL(), FrontCA: names.CA.Cert, Server: vaultServer,
		Changed: func(in logicalcluster.Name) { clusters.WorkspaceChanged(in) },
	})
	shown := catalogs.NewController(kcp, func() v1alpha1.CatalogStatus { return clusters.CatalogStatus() })
	keepers := keeperlink.Client{Dir: dir, Executable: config.Executable}
	fleets, err := fleet.NewController(fleet.Config{KCP: kcp, Keepers: keepers, Classes: nodeClasses, Emptied: func(key kcpwatch.Key) { clusters.ClusterChanged(key) }})
	if err != nil {
		return err
	}
	clusters, err = cluster.NewController(cluster.Config{
		Fleets:             fleets,
		Snapshots:          copies,
		Nodes:              routes,
		CatalogChanged:     shown.ShardsChanged,
		Capacity:           capacity,
		Spares:             config.Spares,
		SleepingSpares:     config.SleepingSpares,
		PauseAfter:         config.PauseAfter,
		Vaults:             workspaceVaults,
		KCP:                kcp,
		Keepers:            keepers,
		Catalog:            versions,
		Names:              names,
		KubeconfigLifetime: config.KubeconfigLifetime,
		AuditCaps:          config.AuditCaps,
		EgressAllow:        config.EgressAllow,
		Limits:             state.Limits{Connections: config.MaxConnections, Requests: config.MaxRequests, ImagesMB: config.MaxImagesMB},
	})
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { shown.Run(ctx); return nil })
	group.Go(func() error { fleets.Run(ctx); return nil })
	group.Go(func() error { copies.Run(ctx); return nil })
	group.Go(func() error { return recovery.Serve(ctx, dir, copies.Recover) })
	group.Go(func() error { return clusters.Run(ctx) })
	group.Go(func() error { return workspaceVaults.Run(ctx) })
	group.Go(func() error { provideESO(ctx, config, dir, clusters.SetESO); return nil })
	group.Go(func() error { return kcp.Run(ctx) })
	group.Go(func() error { return source.Follow(ctx, versions, clusters.SetCatalog) })
	return group.Wait()
}

// publishHost tells the front where kcp is, and what it is called.
func publishHost(dir state.Dir, config Config) (*cluster.Names, error) {
	host, err := state.Read[state.Host](dir.HostFile())
	if errors.Is(err, os.ErrNotExist) {
		host = &state.Host{}
		host.CA, err = pki.NewCA("slipway-front-ca")
	}
	if err != nil {
		return nil, err
	}
	kcp := rest.CopyConfig(config.KCP)
	if err := rest.LoadTLSFiles(kcp); err != nil {
		return nil, err
	}
	base, _ := kube.SplitHost(kcp.Host)
	host.KCP = state.KCP{URL: base, CA: string(kcp.CAData), ServerName: kcp.ServerName, Insecure: kcp.Insecure}
	publicHost, port, _ := net.SplitHostPort(config.PublicAddress)
	host.PublicHost, host.Domain, host.CertificateLifetime = strings.ToLower(publicHost), config.Domain, config.CertificateLifetime
	return &cluster.Names{Host: *host, Port: port}, state.Write(dir.HostFile(), host)
}
