package clusters

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/k3s/catalog"
	"slipway.dev/slipway/pkg/internal/state"
)

func (p *pass) chooseRelease(ctx context.Context) (state.Release, *verdict) {
	if refused := p.refuseChannel(); refused != nil {
		p.updates.give(p.key)
		return cmp.Or(p.record, &state.Cluster{}).Release, refused
	} else if p.record == nil {
		return chooseRelease(p.catalog.Load(), p.object.Spec, state.Release{}, "")
	}
	served, err := p.records.dir.Cluster(p.record.ID).Served()
	if err != nil {
		served.Version = p.record.Release.Version
	}
	chosen, refused := chooseRelease(p.catalog.Load(), p.object.Spec, p.record.Release, served.Version)
	if refused == nil {
		chosen, refused = p.snapshotFirst(ctx, chosen)
	}
	return p.followChannel(chosen), refused
}

// chooseRelease returns what a cluster should run. With a refusal, that is what it runs now.
func chooseRelease(versions *catalog.Catalog, spec v1alpha1.ClusterSpec, current state.Release, served string) (state.Release, *verdict) {
	// The operator may have moved the binary. One that left the catalogue runs on from where it was.
	if listed, ok := versions.Version(current.Version); ok {
		current.Binary = listed.Binary
	}
	var (
		wanted  catalog.Version
		known   bool
		channel string
	)
	switch {
	case spec.Version != "" && spec.Version == current.Version:
		current.Channel, current.AutoUpdated = "", false
		return current, nil
	case spec.Version != "":
		if wanted, known = versions.Version(spec.Version); !known {
			return current, &verdict{v1alpha1.ReasonUnknownVersion, fmt.Sprintf(
				"spec.version %q is not in the catalogue: choose from %s", spec.Version, strings.Join(versions.VersionNames(), ", "))}
		}
	case current.Version != "" && spec.Channel == current.Channel:
		return current, nil // following it is another matter
	default:
		channel = spec.Channel
		if wanted, known = versions.Channel(channel); !known {
			return current, &verdict{v1alpha1.ReasonUnknownChannel, fmt.Sprintf(
				"spec.channel %q is not in the catalogue: choose from %s", channel, strings.Join(versions.ChannelNames(), ", "))}
		}
	}
	if why := k3s.UnsafeStep(served, wanted.Version); why != "" {
		return current, &verdict{v1alpha1.ReasonVersionRefused, fmt.Sprintf("cannot go from %s to %s: %s", served, wanted.Version, why)}
	}
	return state.Release{Version: wanted.Version, Binary: wanted.Binary, Channel: channel}, nil
}

// snapshotFirst keeps a cluster on its minor version until there is a snapshot to go back to.
func (p *pass) snapshotFirst(ctx context.Context, chosen state.Release) (state.Release, *verdict) {
	current := p.record.Release
	if !k3s.IsNextMinor(current.Version, chosen.Version) {
		return chosen, nil
	} else if served, err := p.records.dir.Cluster(p.record.ID).Served(); err == nil && served.Version == "" {
		return chosen, nil
	}
	why := p.config.Snapshots.BeforeUpgrade(ctx, p.workspace, p.object, p.record.ID, chosen.Version)
	if why.Reason == "" {
		return chosen, nil
	}
	p.queue.AddAfter(p.key, maxRetryPause) // for a Snapshot that kcp has refused
	return current, new(verdict(why))
}
