package clusters

import (
	"context"
	"crypto/rand"
	"log/slog"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
)

// clone makes a cluster with a snapshot's data. Its verdict is empty once the cluster exists.
func (p *pass) clone(ctx context.Context) verdict {
	source, why := p.cloneSource(ctx)
	if source == nil {
		p.fetches.drop(p.key)
		if why.Reason == v1alpha1.ReasonRestoreFailed {
			why.Message += "; delete this Cluster, and create another"
		}
		return why
	}
	release, refused := p.releaseFor(source.Contents, state.Release{})
	if refused != nil {
		p.fetches.drop(p.key)
		return *refused
	}
	return p.load(source, "", func(checked *snapshots.Checked) error {
		record := p.fresh(state.Cluster{ID: state.NewID(), Inherited: p.config.Snapshots.AccessOf(source)}, release)
		record.Restore = state.Restore{Restore: p.object.Spec.Restore, Generation: p.object.Generation, Done: true}
		keys, err := state.NewKeys(record.ID)
		if err != nil {
			return err
		}
		return p.createFrom(ctx, checked, record, keys)
	})
}

// cloneSource returns the record of the Snapshot that a clone starts from, or else why there is none.
func (p *pass) cloneSource(ctx context.Context) (*state.Snapshot, verdict) {
	object, why := p.awaitSnapshot(ctx, snapshotRef{name: p.startsFrom(), deadline: p.object.CreationTimestamp.Add(snapshotGrace)})
	if object == nil {
		return nil, why
	}
	return p.usable(object)
}

// createFrom makes a cluster's folder, or its database, with a snapshot's data in it.
func (p *pass) createFrom(ctx context.Context, checked *snapshots.Checked, record *state.Cluster, keys *state.Keys) (err error) {
	if err := checked.Fits(string(p.records.dir)); err != nil {
		return err
	}
	if record.ServerNames, err = p.serverNames(ctx, record.ID); err != nil {
		return err
	}
	if err := p.records.createWithKeys(ctx, record, keys, func(dir state.ClusterDir) error {
		// Mark it as having served, so that its API opens before its controllers run: its tenant may have to remove a
		// webhook that has no pod.
		if err := dir.SaveServed(state.Served{Version: checked.Version}); err != nil {
			return err
		}
		return snapshot.Load(context.WithoutCancel(ctx), checked.Reader(), checked.Key, snapshot.Target{Dir: dir, ID: record.ID, Mark: rand.Text()})
	}); err != nil {
		return err
	}
	slog.Info("created", record.LogAttr(), "from", checked.Cluster)
	p.record = record
	return nil
}
