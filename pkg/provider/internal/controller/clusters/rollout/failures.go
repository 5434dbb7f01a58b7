package rollout

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/internal/k3s/catalog"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
)

// Failures counts the workspaces in which each channel's version has failed, and pauses a channel that has too many.
// Workspaces are counted, and not clusters, so that one tenant cannot pause a channel for all.
type Failures struct {
	host       *scope.Host
	file       string
	pauseAfter int

	mu        sync.Mutex
	byChannel map[string]failedVersion
}

type failedVersion struct {
	Version    string   `json:"version"`
	Workspaces []string `json:"workspaces"`
}

func loadFailures(host *scope.Host, pauseAfter int) (*Failures, error) {
	f := &Failures{
		host:       host,
		file:       host.Store.Dir.Path("channels.json"),
		pauseAfter: pauseAfter,
		byChannel:  map[string]failedVersion{},
	}
	stored, err := state.ReadOrZero[map[string]failedVersion](f.file)
	maps.Copy(f.byChannel, stored)
	f.Prune()
	return f, err
}

func (f *Failures) saveLocked() {
	if err := state.Write(f.file, &f.byChannel); err != nil {
		slog.Error("save the channels' failures", "error", err)
	}
}

// Prune forgets the failures of each channel that the operator has moved to another version, or paused by hand.
func (f *Failures) Prune() {
	f.mu.Lock()
	defer f.mu.Unlock()
	before := len(f.byChannel)
	maps.DeleteFunc(f.byChannel, func(name string, failed failedVersion) bool {
		return !slices.Contains(f.host.Catalog.Load().Channels, catalog.Channel{Name: name, Version: failed.Version})
	})
	if len(f.byChannel) != before {
		f.saveLocked()
	}
}

func (f *Failures) record(channel, version string, workspace logicalcluster.Name) {
	f.mu.Lock()
	defer f.mu.Unlock()
	failed := f.byChannel[channel]
	if failed.Version != version {
		failed = failedVersion{Version: version}
	}
	if slices.Contains(failed.Workspaces, workspace.String()) {
		return
	}
	failed.Workspaces = append(failed.Workspaces, workspace.String())
	f.byChannel[channel] = failed
	f.saveLocked()
	if len(failed.Workspaces) == f.pauseAfter {
		slog.Error("pausing a channel whose version does not come up",
			"channel", channel, "version", version, "logicalClusters", failed.Workspaces)
		f.host.KCP.EnqueueAll()
	}
}

// CheckPaused returns an error that tells users why clusters do not follow a channel, if they do not.
func (f *Failures) CheckPaused(channel string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	versions := f.host.Catalog.Load()
	i := slices.Index(versions.ChannelNames(), channel)
	switch failed := f.byChannel[channel]; {
	case versions.Implied:
		return errors.New("the operator keeps no catalog")
	case i < 0 || versions.Channels[i].Paused:
		return errors.New("the operator has paused it")
	case failed.Version == versions.Channels[i].Version && len(failed.Workspaces) >= f.pauseAfter:
		return fmt.Errorf("%s did not come up in %d of the workspaces", failed.Version, len(failed.Workspaces))
	}
	return nil
}
