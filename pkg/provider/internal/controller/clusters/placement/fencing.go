package placement

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
)

// epochFunc returns the epoch at which to take a database. It gets this host's login, which may be nil, and the epoch
// that the server has stored.
type epochFunc func(login *state.DatabaseLogin, serverEpoch int64) (int64, error)

// ensureDatabase makes sure that this host, and no other, can use the cluster's PostgreSQL database. It does nothing
// for a cluster on SQLite, or if this host's login is still valid.
func (c Config) ensureDatabase(ctx context.Context, s *scope.Scope, chooseEpoch epochFunc) error {
	var (
		id    state.ID
		epoch int64
	)
	if s.Placement != nil {
		id, epoch = state.ID(s.Placement.Spec.ID), s.Placement.Spec.Epoch
	}
	if s.Record != nil {
		id = s.Record.ID
	}
	if s.Datastore() != v1alpha1.DatastorePostgres || id == "" {
		return nil
	}
	var login *state.DatabaseLogin
	if s.Record != nil {
		login, _ = s.Dir().DatabaseLogin() // one that cannot be read is replaced
	}
	if login != nil && login.Epoch >= epoch && !s.Dir().Fenced() && !s.Dir().HasBackup() {
		return nil
	}

	serverEpoch, err := s.Host.Store.Databases.Server.Epoch(ctx, id)
	rebuildInterrupted := err == nil && login != nil && s.Dir().HasBackup()
	switch {
	case errors.Is(err, postgres.ErrMissing) || rebuildInterrupted:
		err = c.rebuild(ctx, s, max(epoch, serverEpoch, 1))
	case err == nil:
		if epoch, err = chooseEpoch(login, serverEpoch); err != nil {
			break
		}
		if err = takeDatabase(ctx, s, id, epoch); errors.Is(err, postgres.ErrMissing) { // its creation was interrupted
			err = c.rebuild(ctx, s, epoch)
		}
	}
	return s.HostError("take the cluster's database", err)
}

// takeDatabase fences every other keeper, and then replaces the cluster's files with the database's copies.
func takeDatabase(ctx context.Context, s *scope.Scope, id state.ID, epoch int64) error {
	login, err := s.Host.Store.Databases.Server.Fence(ctx, id, epoch)
	if err != nil {
		return err
	}
	login.NotBefore = time.Now().Add(postgres.LeaseDuration)
	pull := func(dir state.ClusterDir) error { return pullFiles(ctx, s, dir, login) }
	if s.Record == nil {
		s.Record, err = s.Host.Store.Receive(id, s.Cluster.UID, pull)
		return err
	}
	lock, err := s.Host.Keepers.Stop(ctx, id)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := pull(s.Dir()); err != nil {
		return err
	}
	record, err := s.Dir().Load()
	if err != nil {
		return err
	}
	s.Record = record
	return s.Host.Store.Save(record)
}

func pullFiles(ctx context.Context, s *scope.Scope, dir state.ClusterDir, login *state.DatabaseLogin) error {
	if err := s.Host.Store.Databases.Server.Pull(ctx, dir, login); err != nil {
		return err
	}
	record, err := dir.Load()
	if err != nil {
		return err
	}
	if record.IsSpare() && s.Record != nil { // the claim has not been replicated yet
		record = s.Record
	}
	if record, err = adaptToHost(s, dir, *record); err != nil {
		return err
	}
	if err := errors.Join(dir.Save(record), os.RemoveAll(dir.BackupFile())); err != nil {
		return err
	}
	return dir.SaveDatabaseLogin(login)
}

// rebuild creates a missing database again: empty if the cluster has never served, and otherwise from the backup that
// slipway restore left in its folder. If it can do neither, it sets s.DatabaseMissing.
func (c Config) rebuild(ctx context.Context, s *scope.Scope, epoch int64) error {
	if s.Record == nil {
		s.DatabaseMissing = true
		return nil
	}
	databases, dir, id := s.Host.Store.Databases, s.Dir(), s.Record.ID
	served, _ := dir.Served() // a keeper reports a file that cannot be read
	if served.Version == "" && s.Record.Lifecycle == state.Active {
		return databases.Create(ctx, dir, id, epoch)
	}
	backup, err := os.Open(dir.BackupFile())
	if errors.Is(err, os.ErrNotExist) {
		s.DatabaseMissing = true
		return nil
	}
	if err != nil {
		return err
	}
	defer backup.Close()
	key, err := c.InstallationKey()
	if err != nil {
		return err
	}
	lock, err := s.Host.Keepers.Stop(ctx, id)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := databases.Create(ctx, dir, id, epoch); err != nil {
		return err
	}
	if err := snapshot.Rebuild(context.WithoutCancel(ctx), backup, key, dir); err != nil {
		return err
	}
	slog.Info("made a database from the backup", s.Record.LogAttr())
	return errors.Join(os.Remove(dir.BackupFile()), atomicfile.SyncDir(string(dir)))
}
