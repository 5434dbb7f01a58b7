// Package provider turns the objects of every bound workspace into what a host should run, and
// reports back on them.
//
// It is the only part of Slipway that watches kcp, and it is in no request's path: clusters serve
// without it, and it adopts their keepers when it starts.
package provider

import (
	"cmp"
	"context"
	"log/slog"
	"net"

	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s/catalog"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
	"slipway.dev/slipway/pkg/internal/protocol/frontinfo"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/protocol/ownership"
	"slipway.dev/slipway/pkg/internal/protocol/peer"
	"slipway.dev/slipway/pkg/internal/protocol/recovery"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/provider/internal/controller/catalogs"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/spares"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/store"
	"slipway.dev/slipway/pkg/provider/internal/controller/developers"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/controller/quotas"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
	"slipway.dev/slipway/pkg/provider/internal/controller/vaults"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/monitor"
	"slipway.dev/slipway/pkg/provider/internal/webhook"
)

// provider holds the state of one call of Run. The comment above each group of fields names the step that sets them.
type provider struct {
	config Config
	dir    state.Dir
	vault  vaults.Server

	// From readSettings and readCapacityAndCatalog.
	snapshotSettings state.SnapshotSettings
	postgres         postgres.Server
	// datastores has the default first.
	datastores []v1alpha1.Datastore
	host       *state.Host
	capacity   state.Capacity
	source     catalog.Source
	versions   *catalog.Catalog

	// From prepareHost. identity is nil on a single host.
	kcp         *kcpwatch.Watcher
	identity    *peer.Identity
	nodeRoutes  scope.NodeSettings
	nodeClasses []nodepools.Class

	// From createControllers.
	postgresMonitor postgresMonitor
	registry        hosts.Registry
	helm            *lazyHelm
	policies        *policies.Controller
	snapshots       *snapshots.Controller
	vaults          *vaults.Controller
	catalogs        *catalogs.Controller
	quotas          *quotas.Controller
	nodePools       *nodepools.Controller
	clusters        *clusters.Controller
	clusterHost     *scope.Host
	developers      *developers.Controller
	webhooks        *webhook.Registrar
}

func newProvider(config Config) (p *provider, err error) {
	if err := config.complete(); err != nil {
		return nil, err
	}
	p = &provider{config: config}
	p.vault, err = config.vaultServer()
	return p, err
}

// Run reconciles until ctx ends. It leaves the clusters, and the vault server, running.
func Run(ctx context.Context, config Config) error {
	p, err := newProvider(config)
	if err != nil {
		return err
	}
	if p.dir, err = state.Open(config.StateDir); err != nil {
		return err
	}
	lock, err := p.dir.AcquireRole(state.RoleProvider)
	if err != nil {
		return err
	}
	defer lock.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// The monitor starts first, so that a provider that builds k3s or waits for kcp reports live, but not ready.
	endpoint, err := monitor.Start(ctx, p.dir, config.Monitoring.Address)
	if err != nil {
		return err
	}
	if err := sandbox.Check(ctx); err != nil {
		return err
	}
	if err := p.readSettings(ctx); err != nil {
		return err
	}
	if err := p.readCapacityAndCatalog(ctx); err != nil {
		return err
	}
	if err := p.prepareHost(ctx); err != nil {
		return err
	}
	if err := p.createControllers(); err != nil {
		return err
	}
	endpoint.Attach(monitor.Provider{
		KCP:        func() error { return cmp.Or(p.registry.CheckLease(), p.kcp.Cache.CheckSynced()) },
		Vault:      p.vaults.CheckServer,
		Workers:    p.clusters.CheckWorkers,
		Capacity:   p.capacity,
		Collectors: p.clusters.Collectors(),
	})
	return p.run(ctx)
}

// readSettings completes the Config from the state folder, and validates it. It makes no request to kcp.
func (p *provider) readSettings(ctx context.Context) (err error) {
	if p.snapshotSettings, err = p.config.Snapshots.settings(ctx, p.dir); err != nil {
		return err
	}
	if p.postgres, p.datastores, err = p.config.Datastores.read(p.dir); err != nil {
		return err
	}
	if p.host, err = p.config.hostRecord(p.dir); err != nil {
		return err
	}
	return p.checkMultiHost()
}

// readCapacityAndCatalog finds the host's limits, and its versions of k3s.
func (p *provider) readCapacityAndCatalog(ctx context.Context) (err error) {
	if p.capacity, err = p.config.findCapacity(p.dir); err != nil {
		return err
	}
	p.source = catalog.Source{File: p.config.CatalogFile, K3s: p.config.K3s, CopyDir: p.dir.Path("k3s")}
	p.versions, err = p.source.Load(ctx, p.config.Progress)
	return err
}

// prepareHost writes what the front and the keepers have to know of the host.
func (p *provider) prepareHost(ctx context.Context) (err error) {
	if err := p.dir.RemoveTempDirs(); err != nil {
		slog.Error("remove what a killed provider left", "error", err)
	}
	if p.kcp, err = kcpwatch.New(p.config.KCP); err != nil {
		return err
	}
	if err := p.shareAuthorities(ctx); err != nil {
		return err
	}
	if err := state.Write(p.dir.HostFile(), p.host); err != nil {
		return err
	}
	if p.host.PeerAddress != "" {
		if p.identity, err = peer.NewIdentity(p.host); err != nil {
			return err
		}
	}
	if p.postgres != "" {
		settings := &state.PostgresSettings{URLFile: string(p.postgres)}
		if err := state.Write(p.dir.PostgresSettingsFile(), settings); err != nil {
			return err
		}
	}
	return p.prepareNodes(ctx)
}

// createControllers creates the controllers.
func (p *provider) createControllers() (err error) {
	config := &p.config
	p.helm = newLazyHelm(p.dir)
	host, err := p.newClusterHost()
	if err != nil {
		return err
	}
	queue := clusters.NewQueue(p.kcp)
	keeperClient := keeperlink.Client{Dir: p.dir, Executable: config.Executable}

	p.policies = policies.NewController(p.kcp, p.registry, p.dir, policies.DefaultsFor(p.capacity))
	p.snapshots, err = snapshots.NewController(snapshots.Config{
		KCP: p.kcp, Hosts: p.registry, Policies: p.policies, Dir: p.dir,
		Settings: p.snapshotSettings, Retention: config.Snapshots.Retention, Changed: queue.Add,
		Front:    frontinfo.Front{URL: host.FrontURL(), Authority: p.host.CA.Cert},
		Versions: func() []string { return host.Catalog.Load().VersionNames() },
	})
	if err != nil {
		return err
	}
	if err := state.Write(p.dir.Snapshots().SettingsFile(), &p.snapshotSettings); err != nil {
		return err
	}
	p.vaults = vaults.NewController(vaults.Config{
		KCP: p.kcp, Hosts: p.registry, Policies: p.policies, Dir: p.dir, Snapshots: p.snapshots,
		FrontURL: host.FrontURL(), FrontCA: p.host.CA.Cert, Server: p.vault, Changed: queue.AddWorkspace,
	})
	p.nodePools, err = nodepools.NewController(nodepools.Config{
		KCP: p.kcp, Hosts: p.registry, Policies: p.policies, Keepers: keeperClient,
		Classes: p.nodeClasses, Retention: config.Snapshots.Retention, OnLastMachineGone: queue.Add,
	})
	if err != nil {
		return err
	}
	p.clusters, err = clusters.NewController(clusters.Config{
		Host: host, Queue: queue, Keepers: keeperClient, Peers: p.identity,
		Policies: p.policies, Snapshots: p.snapshots, Vaults: p.vaults, NodePools: p.nodePools,
		Spares:     spares.Size{Min: config.Spares, Max: config.MaxSpares, Sleeping: config.SleepingSpares},
		PauseAfter: config.PauseAfter,
	})
	if err != nil {
		return err
	}
	p.clusterHost = host
	p.developers = developers.NewController(p.kcp, p.registry)
	p.webhooks = &webhook.Registrar{
		Export: p.kcp.ExportClient(), Hosts: p.registry, SyncWorkspaces: p.developers.SyncWorkspaces,
		FrontURL: host.FrontURL(), URLToken: ownership.URLToken(p.host),
	}
	p.catalogs = catalogs.NewController(p.kcp, p.registry, p.policies, p.clusters.CatalogStatus)
	p.quotas = quotas.NewController(quotas.Config{
		KCP: p.kcp, Hosts: p.registry, Policies: p.policies, Vaults: p.vaults.Usage,
	})
	return nil
}

// newClusterHost gathers what the reconciler of Clusters has to know of this host, and sets p.registry.
func (p *provider) newClusterHost() (*scope.Host, error) {
	config := &p.config
	_, port, _ := net.SplitHostPort(config.PublicAddress)
	cutoff, err := state.ReadOrZero[state.AccessCutoff](p.dir.AccessCutoffFile())
	if err != nil {
		return nil, err
	}
	host := &scope.Host{
		Settings: scope.Settings{
			Self:               *p.host,
			Port:               port,
			Datastore:          p.datastores[0],
			KubeconfigLifetime: config.KubeconfigLifetime,
			AuditCaps:          config.AuditCaps,
			EgressAllow:        config.EgressAllow,
			Limits: state.Limits{
				Connections: config.MaxConnections, Requests: config.MaxRequests, ImagesMB: config.MaxImagesMB,
			},
			Capacity:     p.capacity,
			Nodes:        p.nodeRoutes,
			AccessCutoff: cutoff,
		},
		KCP:   p.kcp,
		Helm:  p.helm.get,
		Store: store.New(p.dir, p.host, store.PostgresServer{Server: p.postgres}),
	}
	host.Store.NewKeys = state.NewKeysAhead()
	host.Catalog.Store(p.versions)
	host.ESO.Store(&scope.ESO{})
	host.FrontCAs.Store(&p.host.CA.Cert)
	p.registry = hosts.New(hosts.Config{
		KCP:    p.kcp,
		Dir:    p.dir,
		Self:   p.host,
		Front:  frontinfo.Front{URL: host.FrontURL(), Authority: p.host.CA.Cert},
		Labels: config.Host.Labels,
		Capacity: v1alpha1.HostCapacity{
			Clusters: int64(config.Host.MaxClusters), AwakeClusters: int64(config.MaxAwake),
		},
		Datastores:    p.datastores,
		Versions:      func() []string { return host.Catalog.Load().VersionNames() },
		Clusters:      host.Store.Count,
		PostgresError: p.postgresMonitor.statusText,
	})
	host.Registry = p.registry
	return host, nil
}

// run runs the controllers until ctx ends, or one of them fails. It watches tenants' objects only once the host has
// joined its installation.
func (p *provider) run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	handlers := keeperlink.ProviderHandlers{
		Started: p.clusterHost.Keepers.Recheck, MayWake: p.clusters.MayWake, MayUseDisk: p.clusters.MayUseDisk,
	}
	if err := keeperlink.ServeKeepers(ctx, p.dir, handlers); err != nil {
		return err
	}
	for _, run := range []func(context.Context){
		p.catalogs.Run, p.quotas.Run, p.nodePools.Run, p.snapshots.Run, p.policies.Run, p.developers.Run,
	} {
		group.Go(func() error { run(ctx); return nil })
	}
	group.Go(func() error { return recovery.Serve(ctx, p.dir, p.snapshots.Recovery.Recover) })
	group.Go(func() error { return p.serveFront(ctx) })
	group.Go(func() error { return p.clusters.Run(ctx) })
	group.Go(func() error { return p.vaults.Run(ctx) })
	group.Go(func() error { p.config.ensureESO(ctx, p.dir, p.clusters.SetESO); return nil })
	group.Go(func() error { p.helm.run(ctx, &p.config, p.kcp.EnqueueAll); return nil })
	group.Go(func() error { p.pruneCgroups(ctx); return nil })
	group.Go(func() error { p.postgresMonitor.run(ctx, p.postgres); return nil })
	group.Go(func() error {
		return p.runRegistry(ctx, func() {
			group.Go(func() error {
				p.syncFront(ctx) // before the provider is ready, so that the first objects get their creator
				group.Go(func() error { p.followFront(ctx); return nil })
				p.snapshots.Data.SyncRecords()
				p.nodePools.SyncSharedRecords()
				return p.kcp.Run(ctx)
			})
		})
	})
	group.Go(func() error { return p.source.Watch(ctx, p.versions, p.clusters.SetCatalog) })
	return group.Wait()
}
