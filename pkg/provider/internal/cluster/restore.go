package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"

	"k8s.io/apimachinery/pkg/api/meta"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/postgres"
	"slipway.dev/slipway/pkg/internal/snapshot"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/snapshots"
)

func restored(name string) verdict {
	return verdict{v1alpha1.ReasonRestored, "the cluster has been given the Snapshot " + name}
}

// startsFrom names the Snapshot that a cluster with no data yet is to be given, if any.
func (p *pass) startsFrom() string {
	return cmp.Or(p.object.Spec.Restore.Snapshot, p.object.Spec.From.Snapshot)
}

// usable returns the record of a Snapshot that fits the cluster's addresses, or else why not.
func (p *pass) usable(name string) (*state.Snapshot, verdict) {
	record, why := p.config.Snapshots.Find(p.key.LogicalCluster, name)
	if record == nil {
		return nil, verdict(why)
	} else if n := record.Contents.Networking(); n != p.object.Spec.Networking {
		return nil, verdict{v1alpha1.ReasonNetworkingMismatch, fmt.Sprintf(
			"the Snapshot %s needs a Cluster that is created with spec.networking {podCIDR: %s, serviceCIDR: %s, dnsDomain: %s, cni: %s}",
			name, n.PodCIDR, n.ServiceCIDR, n.DNSDomain, n.CNI)}
	}
	return record, verdict{}
}

// releaseFor returns what would run on a snapshot's data, which need not be what runs now.
func (p *pass) releaseFor(of state.Contents, current state.Release) (state.Release, *verdict) {
	versions, spec := p.catalog.Load(), p.object.Spec
	if refused := p.refuseChannel(); refused != nil && current.Version != "" {
		spec.Version = current.Version // a restore is no way around that
	}
	release, refused := chooseRelease(versions, spec, current, of.Version)
	if own, listed := versions.Version(of.Version); refused != nil && refused.Reason == v1alpha1.ReasonVersionRefused && listed && spec.Version == "" && current.Version == "" {
		return state.Release{Version: own.Version, Binary: own.Binary, Channel: spec.Channel}, nil
	}
	if why := k3s.UnsafeStep(of.Version, release.Version); refused == nil && why != "" {
		refused = &verdict{v1alpha1.ReasonVersionRefused, fmt.Sprintf("the Snapshot is of %s, and the cluster runs %s: %s", of.Version, release.Version, why)}
	}
	return release, refused
}

// load calls use once a snapshot has been fetched and found whole. Its verdict is empty if use succeeded, and otherwise says
// what is awaited or wrong.
func (p *pass) load(record *state.Snapshot, request string, use func(*snapshots.Checked) error) verdict {
	checked, err := p.poll(record, request)
	if checked == nil && err == nil {
		return verdict{v1alpha1.ReasonRestoring, "checking and loading the Snapshot " + record.Owner.Name}
	} else if checked != nil {
		defer checked.Close()
		if err = use(checked); err == nil {
			p.fetches.drop(p.key)
			return verdict{}
		}
		p.fetches.retry(p.key, err)
	}
	return verdict(snapshots.Explain(err))
}

// clone makes a cluster with a snapshot's data. Its verdict is empty once the cluster exists.
func (p *pass) clone(ctx context.Context) verdict {
	source, why := p.usable(p.startsFrom())
	if source == nil {
		p.fetches.drop(p.key)
		return why
	}
	release, refused := p.releaseFor(source.Contents, state.Release{})
	if refused != nil {
		p.fetches.drop(p.key)
		return *refused
	}
	return p.load(source, "", func(checked *snapshots.Checked) (err error) {
		if err := checked.Fits(string(p.records.dir)); err != nil {
			return err
		}
		record := p.fresh(state.NewID(), release)
		record.Restore = state.Restore{Restore: p.object.Spec.Restore, Generation: p.object.Generation, Done: true}
		if record.ServerNames, err = p.serverNames(ctx, record.ID); err != nil {
			return err
		}
		if err := p.records.create(ctx, record, func(dir state.ClusterDir) error {
			// It counts as one that returns: its tenant may have to remove a webhook that has no pod yet.
			if err := dir.SaveServed(state.Served{Version: checked.Version}); err != nil {
				return err
			}
			return snapshot.Load(context.WithoutCancel(ctx), checked.Reader(), checked.Key, dir, record.ID, rand.Text())
		}); err != nil {
			return err
		}
		slog.Info("created", record.About(), "snapshot", source.Owner.Name)
		p.record = record
		return nil
	})
}

// restore acts on spec.restore, for a cluster that exists.
func (p *pass) restore(ctx context.Context) error {
	if err := p.noteRequest(ctx); err != nil {
		return err
	}
	request := p.record.Restore
	if request.Snapshot != "" && !request.Done {
		if why := p.goBack(ctx); why.Reason != "" {
			p.setCondition(v1alpha1.ConditionRestored, why)
			return nil
		}
		request.Done = true
		if err := p.noteRestore(ctx, request); err != nil {
			return err
		}
	}
	p.fetches.drop(p.key)
	switch {
	case p.startsFrom() == "":
		meta.RemoveStatusCondition(&p.status.Conditions, v1alpha1.ConditionRestored)
	case request.Skipped:
		p.setCondition(v1alpha1.ConditionRestored, verdict{v1alpha1.ReasonRestoreSkipped,
			"kcp has gone back to an earlier spec, so the cluster keeps its data: to restore it, change spec.restore.requestedAt"})
	default:
		p.setCondition(v1alpha1.ConditionRestored, restored(p.startsFrom()))
	}
	return nil
}

// noteRequest makes the record's request the spec's. One from a kcp that has gone back in time is never acted on.
func (p *pass) noteRequest(ctx context.Context) error {
	asked, last, generation := p.object.Spec.Restore, p.record.Restore, p.object.Generation
	switch {
	case asked == last.Restore && generation >= last.Generation:
		return nil
	case generation > last.Generation:
		return p.noteRestore(ctx, state.Restore{Restore: asked, Generation: generation, Mark: rand.Text()})
	}
	if now, err := kube.Clusters.On(p.workspace.Client).Get(ctx, p.object.Name); err != nil || now.Generation != generation {
		return errors.Join(errWaiting, err) // the cache may lag
	}
	last.Generation = generation
	if asked != last.Restore {
		last = state.Restore{Restore: asked, Generation: generation, Done: true, Skipped: asked.Snapshot != ""}
	}
	return p.noteRestore(ctx, last)
}

func (p *pass) noteRestore(ctx context.Context, restore state.Restore) error {
	next := *p.record
	next.Restore = restore
	return p.update(ctx, &next)
}

// goBack replaces the cluster's data with the snapshot's. Its verdict is empty once that is done.
func (p *pass) goBack(ctx context.Context) verdict {
	// A provider that was killed may have got that far.
	mark, err := snapshot.Loaded(context.WithoutCancel(ctx), p.records.dir.Cluster(p.record.ID))
	if mark == p.record.Restore.Mark {
		return verdict{}
	} else if err != nil && !snapshot.IsLost(err) && !p.dataLost {
		slog.Error("ask a datastore whether it has been restored", p.record.About(), "error", err)
		p.queue.AddAfter(p.key, maxRetryPause)
		return verdict(snapshots.Explain(err))
	}
	why := p.tryGoingBack(ctx)
	if why.Reason != "" && why.Reason != v1alpha1.ReasonRestoring {
		why.Message += "; the cluster's data is as it was"
	}
	return why
}

func (p *pass) tryGoingBack(ctx context.Context) verdict {
	source, why := p.usable(p.record.Restore.Snapshot)
	if source == nil {
		p.fetches.drop(p.key)
		return why
	}
	release, refused := p.releaseFor(source.Contents, p.record.Release)
	// What runs now has to be able to read it, in case the provider is killed just after loading it.
	if now := p.record.Release.Version; refused == nil && k3s.UnsafeStep(source.Contents.Version, now) != "" && k3s.UnsafeStep(now, source.Contents.Version) == "" {
		refused = &verdict{v1alpha1.ReasonVersionRefused, fmt.Sprintf("the Snapshot is of %s: the restore waits until the cluster is on that", source.Contents.Version)}
	}
	if refused != nil {
		p.fetches.drop(p.key)
		return *refused
	}
	return p.load(source, p.record.Restore.Mark, func(checked *snapshots.Checked) error {
		return p.replaceData(context.WithoutCancel(ctx), checked, release)
	})
}

// replaceData loads a snapshot while it holds the keeper's lock, so new connections wait until it is done.
func (p *pass) replaceData(ctx context.Context, checked *snapshots.Checked, release state.Release) error {
	id, dir := p.record.ID, p.records.dir.Cluster(p.record.ID)
	if err := checked.Fits(filepath.Dir(dir.Datastore())); err != nil {
		return err
	}
	stopping, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	lock, err := p.keepers.Stop(stopping, id)
	if err != nil {
		return err
	}
	defer p.wakeAfter(id)
	defer lock.Close()
	p.keepers.unfollow(id) // what it last reported is of the old data
	load := func() error { return snapshot.Load(ctx, checked.Reader(), checked.Key, dir, id, p.record.Restore.Mark) }
	if err = load(); snapshot.IsLost(err) || p.dataLost {
		if err = p.newDatastore(ctx); err == nil {
			err = load()
		}
	}
	if err != nil {
		return err
	}
	slog.Info("restored", p.record.About(), "snapshot", p.record.Restore.Snapshot)
	// Before a keeper starts: once a newer k3s has served the data, there is no way back to the older.
	next := *p.record
	next.Release = release
	if served, _ := dir.Served(); served.Version != checked.Version {
		standing, _ := dir.Standing() // the next keeper goes on without it too
		standing.Good, standing.Failure = nil, state.Failure{}
		err = errors.Join(dir.SaveServed(state.Served{Version: checked.Version}), dir.SaveStanding(standing))
	}
	if next.OnPostgres() {
		err = errors.Join(err, postgres.Push(ctx, dir, state.KeeperFiles))
	}
	if err := errors.Join(err, p.update(ctx, &next)); err != nil {
		slog.Error("note a restored cluster's version", p.record.About(), "error", err)
	}
	return nil
}

// wakeAfter has a restored cluster run, so that its pods and its CronJobs are seen.
func (p *pass) wakeAfter(id state.ID) {
	ctx, cancel := context.WithTimeout(context.Background(), reloadTimeout)
	defer cancel()
	if err := p.keepers.Wake(ctx, id); err != nil {
		slog.Warn("wake a restored cluster", p.record.About(), "error", err)
	}
}
