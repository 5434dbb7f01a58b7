package clusters

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/k3s/catalog"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// updates paces the clusters that follow their channels, and pauses a channel whose version fails.
type updates struct {
	file string
	// atOnce is how many may be moving, and tolerated in how many workspaces a version may fail.
	atOnce, tolerated int
	// requeue hears of a cluster whose turn may have come, and paused of a channel that this has paused.
	requeue func(kcpwatch.Key)
	paused  func()

	mu       sync.Mutex
	moving   map[kcpwatch.Key]bool
	waiting  []kcpwatch.Key
	failures failures
}

// failures holds, by channel, where its version has failed. Workspaces are counted, and not clusters, so
// that one tenant cannot pause a channel for all.
type failures map[string]failedVersion

type failedVersion struct {
	Version    string   `json:"version"`
	Workspaces []string `json:"workspaces"`
}

func (u *updates) load() error {
	u.moving, u.failures = map[kcpwatch.Key]bool{}, failures{}
	stored, err := state.Read[failures](u.file)
	if err == nil {
		maps.Copy(u.failures, *stored)
	} else if !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

func (u *updates) save() {
	if err := state.Write(u.file, &u.failures); err != nil {
		slog.Error("save the channels' failures", "error", err)
	}
}

// review forgets the failures of a channel that the operator has moved, or paused by hand.
func (u *updates) review(versions *catalog.Catalog) {
	u.mu.Lock()
	defer u.mu.Unlock()
	before := len(u.failures)
	maps.DeleteFunc(u.failures, func(name string, failed failedVersion) bool {
		return !slices.Contains(versions.Channels, catalog.Channel{Name: name, Version: failed.Version})
	})
	if len(u.failures) != before {
		u.save()
	}
}

func (u *updates) fail(channel, version string, in kcpwatch.Key) {
	u.mu.Lock()
	defer u.mu.Unlock()
	failed := u.failures[channel]
	if failed.Version != version {
		failed = failedVersion{Version: version}
	}
	if slices.Contains(failed.Workspaces, in.LogicalCluster.String()) {
		return
	}
	failed.Workspaces = append(failed.Workspaces, in.LogicalCluster.String())
	u.failures[channel] = failed
	u.save()
	if len(failed.Workspaces) == u.tolerated {
		slog.Error("pausing a channel whose version does not come up", "channel", channel, "version", version, "logicalClusters", failed.Workspaces)
		u.paused()
	}
}

// whyPaused returns "" for a channel that clusters follow.
func (u *updates) whyPaused(versions *catalog.Catalog, name string) string {
	u.mu.Lock()
	defer u.mu.Unlock()
	i := slices.Index(versions.ChannelNames(), name)
	switch failed := u.failures[name]; {
	case versions.Implied:
		return "the operator keeps no catalogue"
	case i < 0 || versions.Channels[i].Paused:
		return "the operator has paused it"
	case failed.Version == versions.Channels[i].Version && len(failed.Workspaces) >= u.tolerated:
		return fmt.Sprintf("%s did not come up in %d of the workspaces", failed.Version, len(failed.Workspaces))
	}
	return ""
}

// take gives a cluster its turn if there is room, or if it is moving already.
func (u *updates) take(key kcpwatch.Key, already bool) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if already || u.moving[key] || len(u.moving) < u.atOnce {
		u.moving[key] = true
	} else if !slices.Contains(u.waiting, key) {
		u.waiting = append(u.waiting, key)
	}
	return u.moving[key]
}

// give ends a cluster's turn, or its wait for one, and queues as many waiting clusters as there is room for.
func (u *updates) give(key kcpwatch.Key) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.moving, key)
	u.waiting = slices.DeleteFunc(u.waiting, func(other kcpwatch.Key) bool { return other == key || u.moving[other] })
	for _, next := range u.waiting[:max(0, min(len(u.waiting), u.atOnce-len(u.moving)))] {
		u.requeue(next)
	}
}

// CatalogStatus returns the catalogue as users see it.
func (c *Controller) CatalogStatus() v1alpha1.CatalogStatus {
	versions := c.catalog.Load()
	status := v1alpha1.CatalogStatus{Versions: versions.VersionNames(), NodeClasses: c.config.Fleets.Classes()}
	for _, channel := range versions.Channels {
		status.Channels = append(status.Channels, v1alpha1.CatalogChannel{Name: channel.Name, Version: channel.Version, Paused: c.updates.whyPaused(versions, channel.Name)})
	}
	return status
}

// followChannel returns what a cluster should run, given what its spec alone asks for. An update that has
// not served is taken back when it is no longer wanted.
func (p *pass) followChannel(chosen state.Release) state.Release {
	standing, _ := p.records.dir.Cluster(p.record.ID).KeeperState() // without it, the cluster stays as it is
	inLine := false
	defer func() {
		if !inLine {
			p.updates.give(p.key)
		}
	}()
	if standing.LastKnownGood == nil || chosen.Channel == "" || chosen.Version != p.record.Release.Version {
		return chosen
	}
	runs, settled := standing.LastKnownGood.Release, chosen
	pending := chosen.AutoUpdated && runs.Version != chosen.Version
	if pending || k3s.IsPatch(chosen.Version, runs.Version) { // the latter served just as it was taken back
		settled.Version, settled.Binary = runs.Version, runs.Binary
	}
	versions := p.catalog.Load()
	target, _ := versions.Channel(chosen.Channel)
	moved := pending && chosen.Version == target.Version
	failed := moved && standing.Failure.Revision == p.record.Revision()
	unmoved := p.record.Settings()
	unmoved.Release = runs
	// The version is to blame only if nothing else has changed.
	if failed && !standing.Failure.HostFault && unmoved.Revision() == standing.LastKnownGood.Revision() {
		p.updates.fail(chosen.Channel, chosen.Version, p.key)
	}
	if settled.Version != runs.Version || p.object.Spec.UpdatePolicy == v1alpha1.UpdateExternal ||
		!k3s.IsPatch(settled.Version, target.Version) || p.updates.whyPaused(versions, chosen.Channel) != "" {
		settled.AutoUpdated = false
		return settled
	}
	// One that does not run takes it as it starts, and one that failed tries again at its own pace.
	if !failed && p.record.ShouldRun(standing) {
		// One that cannot start would keep its turn for ever.
		if keeper := p.keepers.follow(p.record); keeper != nil && slices.Contains([]keeperlink.State{keeperlink.Failed, keeperlink.DataMissing, keeperlink.HostFull, keeperlink.PolicyLimit, keeperlink.DatastoreDown}, keeper.State) {
			return settled
		}
		inLine = true
		if !p.updates.take(p.key, moved) {
			return settled
		}
	}
	return state.Release{Version: target.Version, Binary: target.Binary, Channel: chosen.Channel, AutoUpdated: true}
}
