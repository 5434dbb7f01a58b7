package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"slipway.dev/slipway/pkg/internal/datastore"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/nodes/baseline"
	"slipway.dev/slipway/pkg/internal/sealed"
	"slipway.dev/slipway/pkg/internal/state"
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
func Take(ctx context.Context, w io.Writer, key *sealed.Key, dir state.ClusterDir, cluster *state.Cluster) (state.Contents, error) {
	contents := state.Contents{
		LogicalCluster: cluster.Owner.LogicalCluster, Cluster: cluster.ID, Taken: time.Now().UTC(), Network: cluster.Network, CNI: cluster.CNI,
	}
	served, err := dir.Served()
	if err != nil {
		return contents, err
	} else if served.Version == "" {
		return contents, ErrNeverServed
	}
	contents.Version = served.Version
	keys, err := dir.Keys()
	if errors.Is(err, os.ErrNotExist) {
		return contents, fmt.Errorf("%w: %w", datastore.ErrMissing, err)
	} else if err != nil {
		return contents, err
	}
	// First, so that a write in between counts as a change.
	if contents.Fingerprint, err = Fingerprint(ctx, dir); err != nil {
		return contents, err
	}
	return contents, Write(w, key, Header{contents, keys.SecretsKey, addonsOf(dir)}, func(put func(datastore.Entry) error) error {
		return datastore.Read(ctx, datastore.Of(dir), put)
	})
}

// addonsOf leaves it to the keeper to report a list that cannot be read.
func addonsOf(dir state.ClusterDir) []baseline.Ref {
	given, _ := state.ReadOrZero[[]baseline.Ref](dir.Baseline())
	return given
}

// noteAddons may list too many: one that is not there counts as removed.
func noteAddons(dir state.ClusterDir, coming []baseline.Ref) error {
	given := addonsOf(dir)
	if coming = slices.DeleteFunc(coming, func(ref baseline.Ref) bool { return slices.Contains(given, ref) }); len(coming) == 0 {
		return nil
	}
	return state.Write(dir.Baseline(), new(append(given, coming...)))
}

// Load gives a cluster the content of a snapshot, of its own or another's, and leaves it its identity. It
// happens whole, with mark, or not at all. Nothing may run on the cluster.
func Load(ctx context.Context, r io.Reader, key *sealed.Key, dir state.ClusterDir, id state.ID, mark string) error {
	keys, err := dir.Keys()
	if err != nil {
		return err
	}
	return Read(r, key, func(header Header, entries Entries) error {
		fit := func(*datastore.Entry) (bool, error) { return true, nil }
		if header.Cluster != id {
			if fit, err = k3s.Transplant(ctx, header.SecretsKey, keys.SecretsKey); err != nil {
				return err
			}
		}
		if err := noteAddons(dir, header.Addons); err != nil {
			return err
		}
		return datastore.Replace(ctx, datastore.Of(dir), k3s.OfIdentity, func(put func(datastore.Entry) error) error {
			if err := put(datastore.Entry{Key: k3s.LoadedKey, Value: []byte(mark)}); err != nil {
				return err
			}
			return entries(func(e datastore.Entry) error {
				if !k3s.OfContent(e.Key) {
					return nil
				} else if fits, err := fit(&e); !fits || err != nil {
					return err
				}
				return put(e)
			})
		})
	})
}

// Loaded returns the mark of a cluster's last Load, if it has had one.
func Loaded(ctx context.Context, dir state.ClusterDir) (string, error) {
	mark, err := datastore.Get(ctx, datastore.Of(dir), k3s.LoadedKey)
	return string(mark), err
}

// Rebuild makes a cluster's datastore anew from a snapshot of its own, with its identity.
func Rebuild(ctx context.Context, r io.Reader, key *sealed.Key, dir state.ClusterDir) error {
	return Read(r, key, func(_ Header, entries Entries) error {
		return datastore.Replace(ctx, datastore.Of(dir), func(string) bool { return false }, entries)
	})
}
