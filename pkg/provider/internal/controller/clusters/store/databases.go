package store

import (
	"context"
	"errors"
	"math"
	"os"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

// cleanupRetryInterval is how often a leftover database is tried again while the server is down.
const cleanupRetryInterval = 15 * time.Second

// Postgres is the operator's server. Package postgres documents the methods.
type Postgres interface {
	Check(ctx context.Context) (string, error)
	Create(ctx context.Context, id state.ID) error
	Epoch(ctx context.Context, id state.ID) (int64, error)
	Fence(ctx context.Context, id state.ID, epoch int64) (*state.DatabaseLogin, error)
	Drop(ctx context.Context, id state.ID, epoch int64) error
	Pull(ctx context.Context, dir state.ClusterDir, login *state.DatabaseLogin) error
	Push(ctx context.Context, dir state.ClusterDir, files []string) error
}

// PostgresServer is the real Postgres.
type PostgresServer struct{ postgres.Server }

// Push implements Postgres.
func (PostgresServer) Push(ctx context.Context, dir state.ClusterDir, files []string) error {
	return postgres.Push(ctx, dir, files)
}

// Databases creates and drops the PostgreSQL databases of the host's clusters.
type Databases struct {
	Server Postgres
	dir    state.Dir
}

// Create creates an empty database for a cluster, saves its login in dir, and copies dir's files into it.
func (d Databases) Create(ctx context.Context, dir state.ClusterDir, id state.ID, epoch int64) error {
	if err := d.Server.Create(ctx, id); err != nil {
		return err
	}
	login, err := d.Server.Fence(ctx, id, epoch)
	if err != nil {
		return err
	}
	if err := dir.SaveDatabaseLogin(login); err != nil {
		return err
	}
	return d.Server.Push(ctx, dir, slices.Concat(state.ProviderFiles, state.KeeperFiles))
}

// Replicate copies a cluster's record into its database, if it has one and the record has changed. A missing database
// is no failure.
func (d Databases) Replicate(ctx context.Context, record *state.Cluster) error {
	if !record.OnPostgres() {
		return nil
	}
	err := d.Server.Push(context.WithoutCancel(ctx), d.dir.Cluster(record.ID), state.ProviderFiles)
	if err != nil && d.IsMissing(ctx, record.ID) {
		return nil
	}
	return err
}

// IsMissing is true only if the server answers that it has no such database.
func (d Databases) IsMissing(ctx context.Context, id state.ID) bool {
	_, err := d.Server.Epoch(ctx, id)
	return errors.Is(err, postgres.ErrMissing)
}

// LocalEpoch returns the latest epoch at which this host has had a cluster.
func (d Databases) LocalEpoch(record *state.Cluster) int64 {
	// A keeper reports a login that cannot be read.
	if login, _ := d.dir.Cluster(record.ID).DatabaseLogin(); login != nil {
		return max(login.Epoch, record.Epoch)
	}
	return record.Epoch
}

// Drop drops a cluster's database, if it has one and no other host has taken it since.
func (d Databases) Drop(ctx context.Context, record *state.Cluster) error {
	if !record.OnPostgres() {
		return nil
	}
	return d.dropUnlessFenced(ctx, record.ID, max(1, d.LocalEpoch(record)))
}

func (d Databases) dropUnlessFenced(ctx context.Context, id state.ID, epoch int64) error {
	if err := d.Server.Drop(ctx, id, epoch); !errors.Is(err, postgres.ErrFenced) {
		return err
	}
	return nil
}

// marker returns the path of a file that exists while a database is being created, and may have no folder yet. It holds
// the epoch at which the database is created.
func (d Databases) marker(id state.ID) string { return d.dir.Path("databases", string(id)) }

// withMarker calls createFolder while a marker exists, so that no failure or crash leaves a database without a folder.
func (d Databases) withMarker(ctx context.Context, id state.ID, epoch int64, createFolder func() error) error {
	// Check the server before writing the marker, so that an outage leaves nothing to drop.
	if _, err := d.Server.Check(ctx); err != nil {
		return err
	}
	if err := atomicfile.Write(d.marker(id), strconv.AppendInt(nil, epoch, 10)); err != nil {
		return err
	}
	return errors.Join(createFolder(), d.resolveMarker(context.WithoutCancel(ctx), id))
}

// resolveMarker drops the database if its folder does not exist, and then removes the marker. It leaves a database that
// another host has created since at a later epoch, as can happen to an undeleted cluster, whose id is not new.
func (d Databases) resolveMarker(ctx context.Context, id state.ID) error {
	if _, err := os.Stat(string(d.dir.Cluster(id))); errors.Is(err, os.ErrNotExist) {
		content, err := os.ReadFile(d.marker(id))
		if err != nil {
			return err
		}
		epoch, err := strconv.ParseInt(string(content), 10, 64)
		if err != nil { // the first release left the file empty
			epoch = math.MaxInt64
		}
		if err := d.dropUnlessFenced(ctx, id, epoch); err != nil {
			return err
		}
	}
	return errors.Join(os.Remove(d.marker(id)), atomicfile.SyncDir(d.dir.Path("databases")))
}

// RemoveFinishedMarkers removes the markers that an earlier provider left for folders that exist, and returns the ids
// of the others, for DropLeftovers. No cluster may be created meanwhile.
func (d Databases) RemoveFinishedMarkers() (leftovers []state.ID) {
	entries, _ := os.ReadDir(d.dir.Path("databases")) // the provider has just made sure of the folder
	for _, entry := range entries {
		id, err := state.ParseID(entry.Name())
		if err != nil {
			continue
		}
		if _, err := os.Stat(string(d.dir.Cluster(id))); err != nil || os.Remove(d.marker(id)) != nil {
			leftovers = append(leftovers, id)
		}
	}
	return leftovers
}

// DropLeftovers drops the databases whose creation was interrupted. It retries until ctx ends.
func (d Databases) DropLeftovers(ctx context.Context, leftovers []state.ID) {
	for _, id := range leftovers {
		_ = wait.PollUntilContextCancel(ctx, cleanupRetryInterval, true, func(ctx context.Context) (bool, error) {
			return d.resolveMarker(ctx, id) == nil, nil
		})
	}
}
