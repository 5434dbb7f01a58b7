package clusters

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
)

// restore acts on spec.restore, for a cluster that exists.
func (p *pass) restore(ctx context.Context) error {
	// Finish an interrupted load before reading a new request. Otherwise a request that was served could be replaced
	// before it is marked Done, and be served again.
	if err := p.recoverLoad(ctx); err != nil {
		if p.record.Restore.Load != nil {
			return err
		}
		slog.Error("ask a datastore whether it has been restored", p.record.LogAttr(), "error", err)
		p.queue.AddAfter(p.key, maxRetryPause)
		p.setCondition(v1alpha1.ConditionRestored, verdict(snapshots.Explain(err)))
		return nil
	}
	if err := p.syncRestoreRequest(ctx); err != nil {
		return err
	}
	if p.record.Restore.Pending() {
		why, err := p.tryRestore(ctx)
		if err != nil {
			return err
		}
		if p.record.Restore.Pending() {
			if why.Reason != v1alpha1.ReasonRestoring {
				why.Message += "; the cluster's data is as it was"
			}
			p.setCondition(v1alpha1.ConditionRestored, why)
			return nil
		}
	}
	p.fetches.drop(p.key)
	p.config.Snapshots.Barriers.Remove(p.key)
	p.describeRestore()
	return nil
}

// describeRestore sets the condition Restored of a cluster that has no pending request.
func (p *pass) describeRestore() {
	request, v := p.record.Restore, verdict{v1alpha1.ReasonRestored, "the cluster was given the Snapshot " + p.startsFrom()}
	switch {
	case p.startsFrom() == "":
		meta.RemoveStatusCondition(&p.status.Conditions, v1alpha1.ConditionRestored)
		return
	case request.Skipped:
		v = verdict{v1alpha1.ReasonRestoreSkipped, "the Snapshot " + request.Snapshot + " has been asked for before, so the cluster keeps its data; " +
			"to restore it again, give spec.restore.requestedAt a new value"}
	case request.Failure != "":
		v = verdict{v1alpha1.ReasonRestoreFailed, request.Failure + ", so the cluster keeps its data; " +
			"name another Snapshot, or give spec.restore.requestedAt a new value"}
	case request.UndoSnapshot != "":
		v.Message += "; what it had before is in the Snapshot " + request.UndoSnapshot
	case request.Snapshot != "" && request.Mark != "":
		v.Message += "; no Snapshot has been kept of what it had before"
	case request.Snapshot == "" && p.record.Inherited == nil && p.object.Spec.InheritsAccess():
		v.Message += ", and inherited no access settings from it: the defaults apply"
	}
	p.setCondition(v1alpha1.ConditionRestored, v)
}

// syncRestoreRequest saves spec.restore in the record. A request with an older generation, as after kcp has been restored from a
// backup, is skipped.
func (p *pass) syncRestoreRequest(ctx context.Context) error {
	asked, last, generation := p.object.Spec.Restore, p.record.Restore, p.object.Generation
	switch {
	case asked == last.Restore && generation >= last.Generation:
		return nil
	case generation > last.Generation:
		return p.saveRestore(ctx, last.Next(asked, generation, time.Now()))
	}
	if now, err := kube.Clusters.On(p.workspace.Client).Get(ctx, p.object.Name); err != nil || now.Generation != generation {
		return errors.Join(errWaiting, err) // the cache may lag
	}
	last.Generation = generation
	if asked != last.Restore {
		last = last.Next(asked, generation, time.Now()).Skip()
	}
	return p.saveRestore(ctx, last)
}

func (p *pass) saveRestore(ctx context.Context, restore state.Restore) error {
	next := *p.record
	next.Restore = restore
	return p.update(ctx, &next)
}

// tryRestore serves the pending request, or has it fail for good. While it stays pending, the verdict says why.
func (p *pass) tryRestore(ctx context.Context) (verdict, error) {
	source, why, err := p.restoreSource(ctx)
	if err != nil {
		return why, err
	}
	var release state.Release
	if source != nil {
		release, why = p.restoreRelease(source.Contents)
	}
	if why.Reason != "" {
		p.fetches.drop(p.key)
		p.config.Snapshots.Barriers.Remove(p.key)
		return why, nil
	}

	mark := p.record.Restore.Mark
	pending, err := p.config.Snapshots.Barriers.Pending(ctx, p.workspace, p.object, mark)
	if err != nil {
		return why, errors.Join(errWaiting, err)
	}
	if len(pending) > 0 {
		p.queue.AddAfter(p.key, maxRetryPause)
		return verdict{v1alpha1.ReasonRestoring, waitingForSnapshots(pending)}, nil
	}
	var failure error
	why = p.load(source, mark, func(checked *snapshots.Checked) error {
		failure = p.replaceData(context.WithoutCancel(ctx), checked, release)
		return failure
	})
	if p.record.Restore.Load != nil { // the load has not concluded, so stop the pass: nothing may start on this data yet
		return why, failure
	}
	return why, nil
}

// restoreSource returns the record of the pending request's Snapshot, or else why there is none. It binds the
// request to that Snapshot, or has it fail for good.
func (p *pass) restoreSource(ctx context.Context) (source *state.Snapshot, why verdict, err error) {
	request := p.record.Restore
	if request.FirstSeen.IsZero() { // it is from a record of the first release
		request.FirstSeen = time.Now().UTC()
	}
	object, why := p.awaitSnapshot(ctx, snapshotRef{request.Snapshot, types.UID(request.SnapshotUID), request.FirstSeen.Add(snapshotGrace)})
	if object != nil {
		request.SnapshotUID = string(object.UID)
		source, why = p.usable(object)
	}
	if why.Reason == v1alpha1.ReasonRestoreFailed {
		request.Done, request.Failure = true, why.Message
	}
	return source, why, p.saveRestore(ctx, request)
}

// restoreRelease returns what is to run on a snapshot's data, or else why nothing can.
func (p *pass) restoreRelease(of state.Contents) (state.Release, verdict) {
	release, refused := p.releaseFor(of, p.record.Release)
	if refused != nil {
		return release, *refused
	}
	// A snapshot of a newer minor version has to wait for the upgrade, which takes its own snapshot first.
	if now := p.record.Release.Version; k3s.UnsafeStep(of.Version, now) != "" && k3s.UnsafeStep(now, of.Version) == "" {
		return release, verdict{v1alpha1.ReasonVersionRefused, fmt.Sprintf("the Snapshot is of %s: the restore waits until the cluster is on that", of.Version)}
	}
	return release, verdict{}
}
