package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"slipway.dev/slipway/pkg/internal/files/fileinfo"
	"slipway.dev/slipway/pkg/internal/protocol/peer"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/secrets/vaultserver"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/filestore"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/up"
)

func (d *Doctor) checkSnapshots(ctx context.Context) {
	snapshots := d.Dir.Snapshots()
	if !fileinfo.Exists(snapshots.SettingsFile()) {
		return
	}
	settings, err := snapshots.Settings()
	keyFile := snapshots.KeyFile(settings)
	if err == nil {
		_, err = agestream.ReadKey(keyFile)
	}
	d.report("snapshot key", "keep a copy of "+keyFile+" on another machine", err)

	location := cmp.Or(settings.Store, snapshots.Dir())
	store, err := filestore.New(location, settings.CredentialsFile)
	if err == nil {
		err = store.Check(ctx)
	}
	d.report("snapshot store", location, err)
}

func (d *Doctor) checkVault(ctx context.Context) {
	if d.Dir.ExternalVault() == nil && !d.checkSupervisedVault() {
		return
	}
	if !d.Dir.IsRunning(state.RoleProvider) {
		return
	}
	server, err := vault.NewCached(d.Dir).Get()
	if err == nil {
		_, err = server.Health(ctx)
	}
	if err == nil {
		err = server.Renew(ctx)
	}
	if err != nil {
		err = fmt.Errorf("%w: see the provider's log", err)
	}
	d.report("vault server", "it is unsealed, and accepts Slipway's login", err)
}

// checkSupervisedVault checks the server's binary and its data, and returns whether to go on to a health check. A
// host that cannot get a binary gets only a warning, because clusters work without a vault.
func (d *Doctor) checkSupervisedVault() bool {
	server := vaultserver.New(d.Dir, d.VaultKeyFile)
	path, err := server.Component().Find(d.Vault)
	if path == "" && err == nil {
		if err := server.Component().CheckTools(); err != nil {
			d.printf(warn, "vault", "%v", err)
			return false
		}
		path = "it will be installed at first use, or now by slipway components build"
	}
	d.report("vault", path, err)

	if err := cmp.Or(server.CheckStorage(), server.CheckKey()); err != nil {
		return d.report("vault data", "", err)
	}
	return true
}

func (d *Doctor) checkPostgres(ctx context.Context) {
	if !fileinfo.Exists(d.Dir.PostgresSettingsFile()) {
		return
	}
	var finding string
	server, err := postgres.ServerFor(d.Dir)
	if err == nil {
		finding, err = server.Check(ctx)
	}
	d.report("PostgreSQL", finding, err)
}

// checkPeers probes each other host's front, by asking it for a cluster that does not exist. It also reports the lost
// hosts that still have clusters.
func (d *Doctor) checkPeers(ctx context.Context) {
	self, hostErr := state.Read[state.Host](d.Dir.HostFile())
	peersFile, peersErr := state.Read[state.Peers](d.Dir.Routes().PeersFile())
	if hostErr != nil || peersErr != nil {
		return
	}
	identity, err := peer.NewIdentity(self)
	if !d.report("host", self.Name+", at "+self.PeerAddress, err) {
		return
	}

	peers := *peersFile
	for _, name := range slices.Sorted(maps.Keys(peers)) {
		_, err := identity.Dial(ctx, peers[name], peer.Request{Op: peer.OpFetch, ID: state.NewID()})
		if errors.Is(err, peer.ErrNotHere) {
			d.printf(ok, "host "+name, "its front answers at %s", peers[name])
		} else {
			d.report("host "+name, "", fmt.Errorf("%w: check that its front listens at its --peer-address", err))
		}
	}

	routes, _ := d.Dir.Routes().Load() // the provider reports the routes that cannot be read
	clustersByLostHost := map[string]int{}
	for _, host := range routes.Hosts {
		if _, ready := peers[host]; !ready && host != self.Name {
			clustersByLostHost[host]++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(clustersByLostHost)) {
		d.printf(fail, "host "+name, "it is lost, and clusters wait for it (%d): start it, or restore its backup",
			clustersByLostHost[name])
	}
}

// checkMounts warns that kcp's mount proxy can reach any address, which Slipway cannot prevent.
func (d *Doctor) checkMounts() {
	// The kcp of "slipway up" either restricts the targets of mounts or has mounts off, unless --kcp-mounts is set.
	last, _ := up.ReadSettings(d.Dir) // if the file cannot be read, the warning is printed
	if last.KCPPort != 0 && cmp.Or(last.Flags.Given["kcp-mounts"], last.Flags.FromFile["kcp-mounts"]) != "true" {
		return
	}
	if host, err := state.Read[state.Host](d.Dir.HostFile()); err == nil {
		d.printf(warn, "mounts", "with WorkspaceMounts on, a tenant can aim the mount proxy of the kcp at %s at any "+
			"address: unless you trust them all, limit what kcp can reach", host.KCP.URL)
	}
}
