package clusters

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
)

// A restore loads its snapshot in four steps, while it holds the keeper's lock, so new connections wait:
//
//  1. It takes a snapshot of what it is about to replace.
//  2. It saves state.Load in the record. If the version changes, it also switches the cluster off there, so that
//     after a crash no keeper starts the wrong k3s on the data: there is no way back from a newer one.
//  3. It replaces the data and writes its mark, in one transaction.
//  4. By that mark, it either completes the restore or calls it off. After a crash, the next pass does this.

// replaceData takes all four steps.
func (p *pass) replaceData(ctx context.Context, checked *snapshots.Checked, release state.Release) error {
	id, dir := p.record.ID, p.records.dir.Cluster(p.record.ID)
	if err := errors.Join(checked.Fits(filepath.Dir(dir.DatastoreFile())), p.config.Snapshots.CanTakeUndo()); err != nil {
		return err
	}
	unlock, err := p.stopForLoad(ctx)
	if err != nil {
		return err
	}
	defer unlock()

	next, load := *p.record, &state.PendingLoad{}
	if !p.dataLost {
		if load.UndoID, err = p.config.Snapshots.TakeUndo(ctx, p.record); err != nil {
			return err
		}
	}
	if served, _ := dir.Served(); served.Version != checked.Version || release != next.Release {
		load.Version, load.Release, next.Power = checked.Version, release, v1alpha1.PowerOff
	}
	next.Restore.Load = load
	if err := p.update(ctx, &next); err != nil {
		return errors.Join(err, p.config.Snapshots.DiscardUndo(ctx, load.UndoID), p.concludeLoad(ctx))
	}

	target := snapshot.Target{Dir: dir, ID: id, Mark: next.Restore.Mark}
	if err = snapshot.Restore(ctx, checked.Reader(), checked.Key, target); snapshot.IsLost(err) || p.dataLost {
		if err = p.startOver(ctx); err == nil {
			err = snapshot.Restore(ctx, checked.Reader(), checked.Key, target)
		}
	}
	return errors.Join(err, p.concludeLoad(ctx))
}

// startOver gives a cluster whose datastore is lost an empty one. From then on, the undo snapshot is kept even if the
// restore fails.
func (p *pass) startOver(ctx context.Context) error {
	next, load := *p.record, *p.record.Restore.Load
	load.NewDatastore, next.Restore.Load = true, &load
	if err := p.records.save(&next); err != nil {
		return err
	}
	p.record = &next
	return p.newDatastore(ctx)
}

// stopForLoad stops the cluster's keeper. None starts until unlock is called, which wakes the cluster, so that its pods
// and its CronJobs are seen.
func (p *pass) stopForLoad(ctx context.Context) (unlock func(), err error) {
	id := p.record.ID
	stopping, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	lock, err := p.keepers.Stop(stopping, id)
	if err != nil {
		return nil, err
	}
	p.keepers.unfollow(id) // what it last reported is of the old data
	return func() {
		lock.Close()
		waking, cancel := context.WithTimeout(context.WithoutCancel(ctx), reloadTimeout)
		defer cancel()
		if err := p.keepers.Wake(waking, id); err != nil {
			slog.Warn("wake a restored cluster", p.record.LogAttr(), "error", err)
		}
	}, nil
}

// recoverLoad takes step 4 for a load that a crash or a failure has cut short.
func (p *pass) recoverLoad(ctx context.Context) error {
	if !p.record.Restore.Pending() {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	if load := p.record.Restore.Load; load != nil && load.Version != "" {
		unlock, err := p.stopForLoad(ctx)
		if err != nil {
			return err
		}
		defer unlock()
	}
	return p.concludeLoad(ctx)
}

// concludeLoad takes step 4. If the version changes, the caller holds the keeper's lock.
func (p *pass) concludeLoad(ctx context.Context) error {
	dir, request := p.records.dir.Cluster(p.record.ID), p.record.Restore
	mark, readErr := snapshot.Loaded(ctx, dir)
	if readErr != nil && !snapshot.IsLost(readErr) && !p.dataLost {
		return readErr
	}
	if mark != request.Mark && request.Load == nil {
		return nil
	}
	load, release := cmp.Or(request.Load, &state.PendingLoad{}), p.record.Release

	var err error
	switch {
	case mark == request.Mark:
		if load.Version != "" {
			release = load.Release
			if err := saveRestoredVersion(ctx, dir, p.record, load.Version); err != nil {
				return fmt.Errorf("save a restored cluster's version: %w", err)
			}
		}
		request.Done = true
		request.UndoSnapshot, err = p.config.Snapshots.CommitUndo(ctx, load.UndoID)
		slog.Info("restored", p.record.LogAttr(), "snapshot", request.Snapshot, "undo", request.UndoSnapshot)
	case readErr == nil && !load.NewDatastore:
		err = p.config.Snapshots.DiscardUndo(ctx, load.UndoID)
	default: // the datastore has been lost since, so that snapshot may be all that is left of it
		_, err = p.config.Snapshots.CommitUndo(ctx, load.UndoID)
	}
	if err != nil {
		return err
	}
	request.Load = nil
	next := *p.record
	next.Restore, next.Release = request, release
	if load.Version != "" {
		next.Power = p.desired(next, release).Power
	}
	return p.update(ctx, &next)
}

// saveRestoredVersion makes the keeper's files say which version has written the data.
func saveRestoredVersion(ctx context.Context, dir state.ClusterDir, record *state.Cluster, version string) error {
	if served, _ := dir.Served(); served.Version != version {
		standing, _ := dir.KeeperState() // the next keeper goes on without it too
		standing.LastKnownGood, standing.Failure = nil, state.Failure{}
		if err := dir.SaveKeeperState(standing); err != nil {
			return err
		}
		if err := dir.SaveServed(state.Served{Version: version}); err != nil {
			return err
		}
	}
	if !record.OnPostgres() {
		return nil
	}
	return postgres.Push(ctx, dir, state.KeeperFiles)
}
