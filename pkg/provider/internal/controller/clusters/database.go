package clusters

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

// datastore returns the kind of datastore that the cluster has, or is to get.
func (p *pass) datastore() v1alpha1.Datastore {
	switch {
	case p.record != nil:
		return cmp.Or(p.record.Datastore, v1alpha1.DatastoreSQLite)
	case p.placement != nil:
		return p.placement.Spec.Datastore
	}
	return cmp.Or(p.object.Spec.Datastore, p.config.Datastore)
}

// databases makes and drops the PostgreSQL databases of the host's clusters.
type databases struct {
	dir    state.Dir
	server postgres.Server
}

// intent returns the path of a marker file, which exists while a database is being made and may have no folder yet.
// It holds the epoch at which that is done.
func (d databases) intent(id state.ID) string { return d.dir.Path("databases", string(id)) }

// create makes an empty database for a cluster, saves its login in the folder, and copies the folder's files into it.
func (d databases) create(ctx context.Context, dir state.ClusterDir, id state.ID, epoch int64) error {
	if err := d.server.Create(ctx, id); err != nil {
		return err
	}
	login, err := d.server.Fence(ctx, id, epoch)
	if err != nil {
		return err
	} else if err := dir.SaveDatabaseLogin(login); err != nil {
		return err
	}
	return postgres.Push(ctx, dir, slices.Concat(state.ProviderFiles, state.KeeperFiles))
}

// whileMaking calls makeFolder under an intent, so that a failure or a crash leaves no database without its folder.
func (d databases) whileMaking(ctx context.Context, id state.ID, epoch int64, makeFolder func() error) error {
	// First, so that an outage leaves nothing to drop.
	if _, err := d.server.Check(ctx); err != nil {
		return err
	} else if err := atomicfile.Write(d.intent(id), strconv.AppendInt(nil, epoch, 10)); err != nil {
		return err
	}
	return errors.Join(makeFolder(), d.settle(context.WithoutCancel(ctx), id))
}

// settle drops the database if its folder does not exist, and then removes the intent. It leaves a database that
// another host has made since at a later epoch, as happens to an undeleted cluster, whose id is not new.
func (d databases) settle(ctx context.Context, id state.ID) error {
	if _, err := os.Stat(string(d.dir.Cluster(id))); errors.Is(err, os.ErrNotExist) {
		noted, err := os.ReadFile(d.intent(id))
		if err != nil {
			return err
		}
		epoch, err := strconv.ParseInt(string(noted), 10, 64)
		if err != nil { // the first release left it empty
			epoch = math.MaxInt64
		}
		if err := d.server.Drop(ctx, id, epoch); err != nil && !errors.Is(err, postgres.ErrFenced) {
			return err
		}
	}
	return errors.Join(os.Remove(d.intent(id)), atomicfile.SyncDir(d.dir.Path("databases")))
}

// sweep removes the intents that an earlier provider left for folders that exist. The function that it returns settles the
// others, and waits for the server to do so.
func (d databases) sweep() (rest func(context.Context)) {
	entries, _ := os.ReadDir(d.dir.Path("databases")) // the folder has just been made
	var left []state.ID
	for _, entry := range entries {
		id, err := state.ParseID(entry.Name())
		if _, missing := os.Stat(string(d.dir.Cluster(id))); err == nil && (missing != nil || os.Remove(d.intent(id)) != nil) {
			left = append(left, id)
		}
	}
	return func(ctx context.Context) {
		for _, id := range left {
			_ = wait.PollUntilContextCancel(ctx, maxRetryPause, true, func(ctx context.Context) (bool, error) { return d.settle(ctx, id) == nil, nil })
		}
	}
}

// isGone is true only if the server answers that the database is missing.
func (d databases) isGone(ctx context.Context, id state.ID) bool {
	_, err := d.server.Epoch(ctx, id)
	return errors.Is(err, postgres.ErrMissing)
}

// push copies the record into a cluster's database, if it has changed. A database that is gone is no failure.
func (d databases) push(ctx context.Context, record *state.Cluster) error {
	if !record.OnPostgres() {
		return nil
	}
	err := postgres.Push(context.WithoutCancel(ctx), d.dir.Cluster(record.ID), state.ProviderFiles)
	if err != nil && d.isGone(ctx, record.ID) {
		return nil
	}
	return err
}

// dropDatabase drops a cluster's database, unless another host has taken it since.
func (c *Controller) dropDatabase(ctx context.Context, record *state.Cluster) error {
	if !record.OnPostgres() {
		return nil
	} else if err := c.records.databases.server.Drop(ctx, record.ID, max(1, c.epochOf(record))); !errors.Is(err, postgres.ErrFenced) {
		return err
	}
	return nil
}
