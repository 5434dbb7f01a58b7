package clusters

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

// attach sees to it that this host, and no other, can use the database of a cluster that it has.
func (p *pass) attach(ctx context.Context) error {
	var (
		id    state.ID
		epoch int64
		login *state.DatabaseLogin
	)
	if p.placement != nil {
		id, epoch = state.ID(p.placement.Spec.ID), p.placement.Spec.Epoch
	}
	if p.record != nil {
		id = p.record.ID
		login, _ = p.records.dir.Cluster(id).DatabaseLogin() // one that cannot be read is replaced
	}
	if p.datastore() != v1alpha1.DatastorePostgres || id == "" {
		return nil
	} else if dir := p.records.dir.Cluster(id); login != nil && login.Epoch >= epoch && !dir.Fenced() && !dir.HasBackup() {
		return nil
	}
	last, err := p.records.databases.server.Epoch(ctx, id)
	switch {
	case errors.Is(err, postgres.ErrMissing) || (err == nil && login != nil && p.records.dir.Cluster(id).HasBackup()):
		err = p.rebuild(ctx, max(epoch, last, 1))
	case err != nil:
	case p.placement == nil && login != nil && last > login.Epoch:
		err = fmt.Errorf("%w, such as one that was restored from a backup: to take it back, remove database.json in %s", postgres.ErrFenced, p.records.dir.Cluster(id))
	case p.placement == nil && login != nil: // at no later epoch, or a crash would leave it looking like another host's
		err = p.takeDatabase(ctx, id, login.Epoch)
	case p.placement == nil:
		err = p.takeDatabase(ctx, id, last+1)
	case last > epoch: // this fails unless the Placement is still this host's
		if err = p.take(ctx, last); err == nil {
			err = p.takeDatabase(ctx, id, p.placement.Spec.Epoch)
		}
	default:
		err = p.takeDatabase(ctx, id, epoch)
	}
	if err != nil && !isWaiting(err) {
		return errors.Join(p.hostError("take the cluster's database", err), p.writeStatus(ctx))
	}
	return err
}

// takeDatabase fences every other keeper, and then makes the cluster's folder what its database has.
func (p *pass) takeDatabase(ctx context.Context, id state.ID, epoch int64) error {
	err := p.pullDatabase(ctx, id, epoch)
	if errors.Is(err, postgres.ErrMissing) { // making it anew was cut short
		return p.rebuild(ctx, epoch)
	}
	return err
}

func (p *pass) pullDatabase(ctx context.Context, id state.ID, epoch int64) error {
	server := p.records.databases.server
	login, err := server.Fence(ctx, id, epoch)
	if err != nil {
		return err
	}
	login.NotBefore = time.Now().Add(postgres.LeaseTerm)
	fill := func(dir state.ClusterDir) error {
		if err := server.Pull(ctx, dir, login); err != nil {
			return err
		}
		record, err := dir.Load()
		if err != nil {
			return err
		} else if record.Lifecycle == state.Spare && p.record != nil { // its claim has not been copied yet
			record = p.record
		}
		if record, err = p.localize(dir, *record); err != nil {
			return err
		} else if err := errors.Join(dir.Save(record), os.RemoveAll(dir.BackupFile())); err != nil {
			return err
		}
		return dir.SaveDatabaseLogin(login)
	}
	if p.record == nil {
		p.record, err = p.records.receive(id, p.object.UID, fill)
		return err
	}
	lock, err := p.keepers.halt(ctx, id)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := fill(p.records.dir.Cluster(id)); err != nil {
		return err
	}
	record, err := p.records.dir.Cluster(id).Load()
	if err != nil {
		return err
	}
	p.record, p.loadedKeys = record, nil
	return p.records.save(record)
}

// rebuild makes a missing database anew: empty if the cluster has never served, or else from the backup that slipway restore
// left in its folder. With neither, it sets dataLost.
func (p *pass) rebuild(ctx context.Context, epoch int64) error {
	p.dataLost = true
	if p.record == nil {
		return nil
	}
	dir := p.records.dir.Cluster(p.record.ID)
	served, _ := dir.Served() // a keeper reports one that cannot be read
	if served.Version == "" && p.record.Lifecycle == state.Active {
		p.dataLost = false
		return p.records.databases.create(ctx, dir, p.record.ID, epoch)
	}
	backup, err := os.Open(dir.BackupFile())
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer backup.Close()
	key, err := p.config.Snapshots.Key()
	if err != nil {
		return err
	}
	lock, err := p.keepers.halt(ctx, p.record.ID)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := p.records.databases.create(ctx, dir, p.record.ID, epoch); err != nil {
		return err
	} else if err := snapshot.Rebuild(context.WithoutCancel(ctx), backup, key, dir); err != nil {
		return err
	}
	slog.Info("made a database from the backup", p.record.LogAttr())
	p.dataLost = false
	return errors.Join(os.Remove(dir.BackupFile()), atomicfile.SyncDir(string(dir)))
}

// newDatastore replaces a lost datastore with an empty one, for a restore to fill.
func (p *pass) newDatastore(ctx context.Context) error {
	dir := p.records.dir.Cluster(p.record.ID)
	if !p.record.OnPostgres() {
		return dir.NewDatastore()
	}
	p.dataLost = false
	epoch := max(1, p.epochOf(p.record))
	if last, err := p.records.databases.server.Epoch(ctx, p.record.ID); p.placement != nil {
		epoch = p.placement.Spec.Epoch
	} else if err == nil {
		epoch = max(epoch, last)
	}
	return p.records.databases.create(ctx, dir, p.record.ID, epoch)
}
