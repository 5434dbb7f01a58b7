package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"slipway.dev/slipway/pkg/internal/protocol/peer"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/secrets/vaultserver"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/filestore"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

func (d *doctor) snapshots(ctx context.Context, dir state.Dir) {
	if _, err := os.Stat(dir.Snapshots().SettingsFile()); err != nil {
		return
	}
	settings, err := dir.Snapshots().Settings()
	if err == nil {
		_, err = agestream.ReadKey(dir.Snapshots().KeyFile(settings))
	}
	d.check("snapshot key", "keep a copy of "+dir.Snapshots().KeyFile(settings)+" on another machine", err)
	location := cmp.Or(settings.Store, dir.Snapshots().Dir())
	store, err := filestore.At(location, settings.CredentialsFile)
	if err == nil {
		err = store.Check(ctx)
	}
	d.check("snapshot store", location, err)
}

// vault checks the vault server. A host that cannot get one gets only a warning, as clusters work without it.
func (d *doctor) vault(ctx context.Context, dir state.Dir, binary, keyFile string) {
	if dir.ExternalVault() == nil {
		own := vaultserver.At(dir, keyFile)
		switch path, err := own.Component().Find(binary); {
		case path != "" || err != nil:
			d.check("vault", path, err)
		case own.Component().CheckTools() != nil:
			d.say("warn", "vault", own.Component().CheckTools().Error())
			return
		default:
			d.say("ok", "vault", "it will be installed at first use, or now by slipway components build")
		}
		err := own.CheckStorage()
		if err == nil {
			err = own.CheckKey()
		}
		if err != nil {
			d.check("vault data", "", err)
			return
		}
	}
	if !dir.IsRunning(state.RoleProvider) {
		return
	}
	server, err := vault.Follow(dir).Get()
	if err == nil {
		_, err = server.Health(ctx)
	}
	if err == nil {
		err = server.Renew(ctx)
	}
	if err != nil {
		err = fmt.Errorf("%w: see the provider's log", err)
	}
	d.check("vault server", "it is unsealed, and accepts Slipway's login", err)
}

func (d *doctor) postgres(ctx context.Context, dir state.Dir) {
	if _, err := os.Stat(dir.PostgresSettingsFile()); err != nil {
		return
	}
	var finding string
	server, err := postgres.Of(dir)
	if err == nil {
		finding, err = server.Check(ctx)
	}
	d.check("PostgreSQL", finding, err)
}

// peers tries each other host's front, by asking it for a cluster that does not exist.
func (d *doctor) peers(ctx context.Context, dir state.Dir) {
	self, hostErr := state.Read[state.Host](dir.HostFile())
	peers, peersErr := state.Read[state.Peers](dir.Routes().PeersFile())
	if hostErr != nil || peersErr != nil {
		return
	}
	identity, err := peer.NewIdentity(self)
	if !d.check("host", self.Name+", at "+self.PeerAddress, err) {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(*peers)) {
		_, err := identity.Dial(ctx, (*peers)[name], peer.Request{Op: peer.OpFetch, ID: state.NewID()})
		if errors.Is(err, peer.ErrNotHere) {
			err = nil
		} else {
			err = fmt.Errorf("%w: check that its front listens at its --peer-address", err)
		}
		d.check("host "+name, "its front answers at "+(*peers)[name], err)
	}
	routes, _ := dir.Routes().Load() // the provider reports those that cannot be read
	stranded := map[string]int{}
	for _, host := range routes.Hosts {
		if _, ready := (*peers)[host]; !ready && host != self.Name {
			stranded[host]++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(stranded)) {
		d.check("host "+name, "", fmt.Errorf("it is lost, and clusters wait for it (%d): start it, or restore its backup", stranded[name]))
	}
}
