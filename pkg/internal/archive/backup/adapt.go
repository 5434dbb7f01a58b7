package backup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/files/fileinfo"
	"slipway.dev/slipway/pkg/internal/state"
)

// adapt turns the unpacked files into the state that the processes expect on this host.
func (r *restorer) adapt(ctx context.Context) error {
	r.KCP = fileinfo.Exists(r.dir.Path(etcdName))
	if r.KCP {
		if err := restoreEtcd(r.dir); err != nil {
			return fmt.Errorf("kcp's data: %w", err)
		}
	}

	ids, err := r.dir.IDs()
	if err != nil {
		return err
	}
	for _, id := range ids {
		if err := r.adaptCluster(ctx, r.dir.Cluster(id)); err != nil {
			return fmt.Errorf("cluster %s: %w", id, err)
		}
	}

	names, err := r.dir.Workspaces().List()
	if err != nil {
		return err
	}
	for _, name := range names {
		if record, _ := r.dir.Workspaces().Load(name); record != nil && record.Restoring {
			r.Vaults++
		} else {
			r.addMissing("the secrets of %s", name)
		}
	}
	return errors.Join(r.adaptSnapshots(r.dir.Snapshots()), r.dir.Machines().MarkRestored())
}

func (r *restorer) adaptSnapshots(store state.SnapshotStore) error {
	records, _ := store.List() // The provider reports a record that cannot be read.
	for _, record := range records {
		if !record.Recoverable() {
			continue
		}
		// The snapshot must not expire. Since the backup, the operator may have given it back to a tenant, who then
		// owns its file in the store.
		record.Orphaned = true
		record.Expires = time.Time{}
		if err := state.Write(store.RecordFile(record.ID), record); err != nil {
			return err
		}
	}

	settings, err := store.Settings()
	if err != nil {
		return err
	}
	settings.KeyFile = "" // The key goes into the state folder.
	return errors.Join(atomicfile.Write(store.KeyFile(settings), r.keyContent),
		state.Write(store.SettingsFile(), &settings))
}

func (r *restorer) adaptCluster(ctx context.Context, dir state.ClusterDir) error {
	cluster, err := dir.Load()
	if errors.Is(err, os.ErrNotExist) { // The cluster was deleted during the backup.
		return os.RemoveAll(string(dir))
	}
	if err != nil {
		return err
	}
	r.Clusters++

	r.relocate(&cluster.Release.Binary, &cluster.Secrets.ESO.Binary, &cluster.Secrets.ESO.CRDs,
		&cluster.Nodes.Manifests)
	cluster.Secrets.Grant = ""          // External Secrets starts over once the vault has a login for the cluster.
	keeperState, _ := dir.KeeperState() // A keeper can start without that file.
	if keeperState.LastKnownGood != nil {
		r.relocate(&keeperState.LastKnownGood.Release.Binary)
	}
	err = errors.Join(dir.Save(cluster), dir.SaveKeeperState(keeperState), os.MkdirAll(dir.File("logs"), 0o700))
	if err != nil {
		return err
	}
	return r.loadDatastore(ctx, dir, cluster)
}

// relocate changes the paths that point into the original state folder, so that they point into the new one.
func (r *restorer) relocate(paths ...*string) {
	for _, path := range paths {
		if rest, inside := strings.CutPrefix(*path, r.StateDir+"/"); inside {
			*path = r.dir.Path(rest)
		}
	}
}

func (r *restorer) loadDatastore(ctx context.Context, dir state.ClusterDir, cluster *state.Cluster) error {
	file, err := os.Open(dir.BackupFile())
	if errors.Is(err, os.ErrNotExist) {
		if !fileinfo.Exists(dir.DatastoreFile()) { // A cluster that has never served has an empty datastore.
			r.addMissing("%s", describeData(cluster))
		}
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()

	if cluster.OnPostgres() {
		// The provider loads the snapshot, unless the server still has the database, which is newer.
		_, _, err := snapshot.Check(file, r.key)
		return err
	}
	if err := dir.NewDatastore(); err != nil {
		return err
	}
	if err := snapshot.Rebuild(ctx, file, r.key, dir); err != nil {
		return err
	}
	return os.Remove(file.Name())
}
