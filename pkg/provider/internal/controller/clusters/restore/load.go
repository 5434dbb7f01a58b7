package restore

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
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/desired"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/keepers"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/snapshotdata"
)

// A restore loads its snapshot in four steps. It holds the keeper's lock meanwhile, so new connections wait.
//
//  1. It takes an undo snapshot of the data that it is about to replace.
//  2. It saves a state.PendingLoad in the record. If the version changes, it also switches the cluster off there,
//     so that after a crash no keeper starts the wrong k3s on the data: there is no way back from a newer one.
//  3. It replaces the data and writes its mark, in one transaction.
//  4. It reads the mark, and either completes the restore or rolls it back. After a crash, ResumeLoad does this.

// replaceData takes all four steps.
func (r *Restorer) replaceData(
	ctx context.Context, s *scope.Scope, verified *snapshotdata.Verified, release state.Release,
) error {
	dir := s.Dir()
	datastoreDir := filepath.Dir(dir.DatastoreFile())
	if err := errors.Join(verified.CheckSpace(datastoreDir), r.snapshots.Undo.CheckSpace()); err != nil {
		return err
	}
	resume, err := suspendKeeper(ctx, s)
	if err != nil {
		return err
	}
	defer resume()

	next, load := *s.Record, &state.PendingLoad{}
	if !s.DatabaseMissing {
		if load.UndoID, err = r.snapshots.Undo.Take(ctx, s.Record); err != nil {
			return err
		}
	}
	if served, _ := dir.Served(); served.Version != verified.Version || release != next.Release {
		load.Version, load.Release = verified.Version, release
		next.Power = v1alpha1.PowerOff
	}
	next.Restore.Load = load
	if err := s.SaveAndReplicate(ctx, &next); err != nil {
		return errors.Join(err, r.snapshots.Undo.Discard(ctx, load.UndoID), r.finishLoad(ctx, s))
	}

	target := snapshot.Target{Dir: dir, ID: next.ID, Mark: next.Restore.Mark}
	err = snapshot.Restore(ctx, verified.Reader(), verified.Key, target)
	if snapshot.IsLost(err) || s.DatabaseMissing {
		if err = recreateDatastore(ctx, s); err == nil {
			err = snapshot.Restore(ctx, verified.Reader(), verified.Key, target)
		}
	}
	return errors.Join(err, r.finishLoad(ctx, s))
}

// recreateDatastore replaces a lost datastore with an empty one. From then on, the undo snapshot is kept even if the
// restore fails.
func recreateDatastore(ctx context.Context, s *scope.Scope) error {
	next, load := *s.Record, *s.Record.Restore.Load
	load.NewDatastore, next.Restore.Load = true, &load
	if err := s.Host.Store.Save(&next); err != nil {
		return err
	}
	s.Record = &next
	if !next.OnPostgres() {
		return s.Dir().NewDatastore()
	}
	s.DatabaseMissing = false
	databases := s.Host.Store.Databases
	if s.Placement != nil {
		return databases.Create(ctx, s.Dir(), next.ID, s.Placement.Spec.Epoch)
	}
	serverEpoch, _ := databases.Server.Epoch(ctx, next.ID) // it is zero for a missing database
	return databases.Create(ctx, s.Dir(), next.ID, max(1, databases.LocalEpoch(&next), serverEpoch))
}

// suspendKeeper stops the cluster's keeper, and keeps any other from starting until resume is called. That wakes the
// cluster, so that the restored pods and CronJobs are seen.
func suspendKeeper(ctx context.Context, s *scope.Scope) (resume func(), err error) {
	manager, id := s.Host.Keepers, s.Record.ID
	stopCtx, cancel := context.WithTimeout(ctx, keepers.Timeout)
	defer cancel()
	lock, err := manager.Client.Stop(stopCtx, id)
	if err != nil {
		return nil, err
	}
	manager.Untrack(id) // its last status is of the old data
	return func() {
		lock.Close()
		wakeCtx, cancel := context.WithTimeout(ctx, keepers.Timeout)
		defer cancel()
		if err := manager.Client.Wake(wakeCtx, id); err != nil {
			slog.Warn("cannot wake a restored cluster", s.Record.LogAttr(), "error", err)
		}
	}, nil
}

// ResumeLoad takes step 4 for a load that a crash or a failure has interrupted, if there is one.
func (r *Restorer) ResumeLoad(ctx context.Context, s *scope.Scope) error {
	if !s.Record.Restore.Pending() {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	if load := s.Record.Restore.Load; load != nil && load.Version != "" {
		resume, err := suspendKeeper(ctx, s)
		if err != nil {
			return err
		}
		defer resume()
	}
	return r.finishLoad(ctx, s)
}

// finishLoad takes step 4. If the version changes, the caller holds the keeper's lock.
func (r *Restorer) finishLoad(ctx context.Context, s *scope.Scope) error {
	next := *s.Record
	mark, readErr := snapshot.LoadedMark(ctx, s.Dir())
	if readErr != nil && !snapshot.IsLost(readErr) && !s.DatabaseMissing {
		return readErr
	}
	loaded := mark == next.Restore.Mark
	if !loaded && next.Restore.Load == nil {
		return nil
	}
	load := cmp.Or(next.Restore.Load, &state.PendingLoad{})

	var err error
	switch {
	case loaded:
		if load.Version != "" {
			next.Release = load.Release
			if err := saveRestoredVersion(ctx, s, load.Version); err != nil {
				return fmt.Errorf("save a restored cluster's version: %w", err)
			}
		}
		next.Restore.Done = true
		next.Restore.UndoSnapshot, err = r.snapshots.Undo.Commit(ctx, load.UndoID)
		slog.Info("restored", next.LogAttr(), "snapshot", next.Restore.Snapshot, "undo", next.Restore.UndoSnapshot)
	case readErr == nil && !load.NewDatastore:
		err = r.snapshots.Undo.Discard(ctx, load.UndoID)
	default: // the datastore has been lost since, so the undo snapshot may be all that is left of it
		_, err = r.snapshots.Undo.Commit(ctx, load.UndoID)
	}
	if err != nil {
		return err
	}
	next.Restore.Load = nil
	if load.Version != "" {
		next.Power = desired.Record(s, next, next.Release).Power
	}
	return s.SaveAndReplicate(ctx, &next)
}

// saveRestoredVersion makes the keeper's files say which version has written the data.
func saveRestoredVersion(ctx context.Context, s *scope.Scope, version string) error {
	dir := s.Dir()
	if served, _ := dir.Served(); served.Version != version {
		keeperState, _ := dir.KeeperState() // the next keeper could do without it too
		keeperState.LastKnownGood, keeperState.Failure = nil, state.Failure{}
		if err := dir.SaveKeeperState(keeperState); err != nil {
			return err
		}
		if err := dir.SaveServed(state.Served{Version: version}); err != nil {
			return err
		}
	}
	if !s.Record.OnPostgres() {
		return nil
	}
	return s.Host.Store.Databases.Server.Push(ctx, dir, state.KeeperFiles)
}
