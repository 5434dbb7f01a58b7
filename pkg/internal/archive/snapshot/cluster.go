package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/nodes/baseline"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// ErrNeverServed means that a cluster has nothing to copy yet.
var ErrNeverServed = errors.New("the cluster has not served yet")

// IsLost reports whether an error says that a cluster's own data is missing or damaged.
func IsLost(err error) bool {
	return errors.Is(err, datastore.ErrMissing) || errors.Is(err, datastore.ErrDamaged)
}

// Fingerprint returns a digest that changes whenever a cluster's content does.
func Fingerprint(ctx context.Context, dir state.ClusterDir) (string, error) {
	return datastore.Fingerprint(ctx, datastore.SourceFor(dir), k3s.IsUserChange)
}

// Take writes a snapshot of a cluster, whether the cluster is running or not, and without disturbing it.
//
// The snapshot of a cluster that is being deleted also holds its keys, with which it can be undeleted.
func Take(
	ctx context.Context, w io.Writer, key *agestream.Key, dir state.ClusterDir, cluster *state.Cluster,
) (state.Contents, error) {
	contents := state.Contents{
		LogicalCluster: cluster.Owner.LogicalCluster,
		Cluster:        cluster.ID,
		Taken:          time.Now().UTC(),
		Network:        cluster.Network,
		CNI:            cluster.CNI,
		Access:         cluster.Access,
	}
	var err error
	if contents.Version, err = versionOf(ctx, dir, cluster); err != nil {
		return contents, err
	}
	keys, err := dir.Keys()
	if err != nil {
		return contents, asLost(err)
	}
	// The fingerprint is taken before the data, so that a write in between counts as a later change.
	if contents.Fingerprint, err = Fingerprint(ctx, dir); err != nil {
		return contents, err
	}
	header := Header{Contents: contents, SecretsKey: keys.SecretsKey, Addons: addonsOf(dir)}
	if cluster.Lifecycle == state.Deleting {
		header.Keys = keys
	}
	return contents, Write(w, key, header, func(put func(datastore.Entry) error) error {
		return datastore.Read(ctx, datastore.SourceFor(dir), put)
	})
}

// versionOf returns the version of k3s that wrote a cluster's data. If served.json is missing or damaged, versionOf
// falls back to the cluster's release, because the data is still worth a snapshot.
func versionOf(ctx context.Context, dir state.ClusterDir, cluster *state.Cluster) (string, error) {
	served, err := dir.Served()
	damaged := errors.Is(err, state.ErrDamaged)
	if served.Version != "" || (err != nil && !damaged) {
		return served.Version, err
	}
	// This ServiceAccount shows that the cluster has run: the controllers create it, and a cluster serves soon after.
	account, err := datastore.Get(ctx, datastore.SourceFor(dir), "/registry/serviceaccounts/default/default")
	switch {
	case account != nil:
		return cluster.Release.Version, nil
	case err != nil && (damaged || errors.Is(err, datastore.ErrDamaged)):
		return "", err
	}
	return "", ErrNeverServed
}

// asLost wraps the error of a missing or damaged file of a cluster, so that IsLost is true of it.
func asLost(err error) error {
	switch {
	case errors.Is(err, os.ErrNotExist):
		return fmt.Errorf("%w: %w", datastore.ErrMissing, err)
	case errors.Is(err, state.ErrDamaged):
		return fmt.Errorf("%w: %w", datastore.ErrDamaged, err)
	}
	return err
}

// addonsOf returns the add-on objects that a cluster has been given. It ignores a list that cannot be read, which the
// keeper reports.
func addonsOf(dir state.ClusterDir) []baseline.Ref {
	addons, _ := state.ReadOrZero[[]baseline.Ref](dir.BaselineFile())
	return addons
}
