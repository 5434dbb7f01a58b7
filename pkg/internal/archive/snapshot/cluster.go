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

// Fingerprint differs from an earlier one's if a cluster has changed since.
func Fingerprint(ctx context.Context, dir state.ClusterDir) (string, error) {
	return datastore.Fingerprint(ctx, datastore.Of(dir), k3s.IsChange)
}

// Take writes a snapshot of a cluster, whether that runs or not. The cluster does not notice.
//
// The snapshot of a cluster that is being deleted also holds its keys, with which it can be undeleted.
func Take(ctx context.Context, w io.Writer, key *agestream.Key, dir state.ClusterDir, cluster *state.Cluster) (state.Contents, error) {
	contents := state.Contents{
		LogicalCluster: cluster.Owner.LogicalCluster, Cluster: cluster.ID, Taken: time.Now().UTC(), Network: cluster.Network, CNI: cluster.CNI,
		Access: cluster.Access,
	}
	var err error
	if contents.Version, err = versionOf(ctx, dir, cluster); err != nil {
		return contents, err
	}
	keys, err := dir.Keys()
	if err != nil {
		return contents, asLost(err)
	}
	// First, so that a write in between counts as a change.
	if contents.Fingerprint, err = Fingerprint(ctx, dir); err != nil {
		return contents, err
	}
	header := Header{Contents: contents, SecretsKey: keys.SecretsKey, Addons: addonsOf(dir)}
	if cluster.Lifecycle == state.Deleting {
		header.Keys = keys
	}
	return contents, Write(w, key, header, func(put func(datastore.Entry) error) error {
		return datastore.Read(ctx, datastore.Of(dir), put)
	})
}

// versionOf returns the version of k3s that has written a cluster's data. If the keeper's note of that is lost, the data
// is still worth a snapshot.
func versionOf(ctx context.Context, dir state.ClusterDir, cluster *state.Cluster) (string, error) {
	served, err := dir.Served()
	if served.Version != "" || (err != nil && !errors.Is(err, state.ErrDamaged)) {
		return served.Version, err
	}
	// The controllers make this account, and a cluster serves soon after they have started.
	account, readErr := datastore.Get(ctx, datastore.Of(dir), "/registry/serviceaccounts/default/default")
	switch {
	case account != nil:
		return cluster.Release.Version, nil
	case readErr != nil && (err != nil || errors.Is(readErr, datastore.ErrDamaged)):
		return "", readErr
	}
	return "", ErrNeverServed
}

// asLost makes IsLost hold for the error of a cluster's file that is missing or damaged.
func asLost(err error) error {
	switch {
	case errors.Is(err, os.ErrNotExist):
		return fmt.Errorf("%w: %w", datastore.ErrMissing, err)
	case errors.Is(err, state.ErrDamaged):
		return fmt.Errorf("%w: %w", datastore.ErrDamaged, err)
	}
	return err
}

// addonsOf leaves it to the keeper to report a list that cannot be read.
func addonsOf(dir state.ClusterDir) []baseline.Ref {
	given, _ := state.ReadOrZero[[]baseline.Ref](dir.BaselineFile())
	return given
}
