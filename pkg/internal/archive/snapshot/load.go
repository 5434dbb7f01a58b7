package snapshot

import (
	"context"
	"io"
	"slices"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/nodes/baseline"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// Target is the cluster that a snapshot is loaded into. Its keeper must not run during the load.
type Target struct {
	Dir state.ClusterDir
	ID  state.ID
	// Mark is written in the same transaction as the snapshot's entries, so it shows whether the load has happened.
	Mark string
}

// Load atomically gives a new cluster the content of a snapshot. The cluster keeps its own identity.
func Load(ctx context.Context, r io.Reader, key *agestream.Key, target Target) error {
	keys, err := target.Dir.Keys()
	if err != nil {
		return err
	}
	return target.replace(ctx, func(put func(datastore.Entry) error) error {
		return target.readContent(ctx, r, key, keys, put)
	})
}

// Restore is like Load for a cluster that has already run. A token that has been revoked there stays revoked.
func Restore(ctx context.Context, r io.ReadSeeker, key *agestream.Key, target Target) error {
	keys, err := target.Dir.Keys()
	if err != nil {
		return err
	}
	tokens, err := k3s.NewTokenFilter(keys)
	if err != nil {
		return err
	}
	readSnapshot := func(each func(datastore.Entry) error) error {
		if _, err := r.Seek(0, io.SeekStart); err != nil {
			return err
		}
		return target.readContent(ctx, r, key, keys, each)
	}

	return target.replace(ctx, func(put func(datastore.Entry) error) error {
		// datastore.Read uses another connection, so it sees the datastore as it was before the transaction.
		if err := datastore.Read(ctx, datastore.SourceFor(target.Dir), func(e datastore.Entry) error {
			tokens.RecordLive(ctx, e)
			return nil
		}); err != nil {
			return err
		}
		// The filter has to see the whole snapshot before it can rewrite any entry.
		if err := readSnapshot(func(e datastore.Entry) error {
			tokens.RecordSnapshot(ctx, e)
			return nil
		}); err != nil {
			return err
		}
		return readSnapshot(func(e datastore.Entry) error {
			if err := tokens.Rewrite(ctx, &e); err != nil {
				return err
			}
			return put(e)
		})
	})
}

// replace replaces the target's content with entries and the mark, in one transaction.
func (t Target) replace(ctx context.Context, entries Entries) error {
	source := datastore.SourceFor(t.Dir)
	return datastore.Replace(ctx, source, k3s.IsIdentityKey, func(put func(datastore.Entry) error) error {
		if err := put(datastore.Entry{Key: k3s.LoadedKey, Value: []byte(t.Mark)}); err != nil {
			return err
		}
		return entries(put)
	})
}

// readContent calls each with the entries of a snapshot that belong in the target. If the snapshot is of another
// cluster, they are rewritten for the target's keys.
func (t Target) readContent(
	ctx context.Context, r io.Reader, key *agestream.Key, keys *state.Keys, each func(datastore.Entry) error,
) error {
	return Read(r, key, func(header Header, entries Entries) (err error) {
		rewrite := func(*datastore.Entry) (bool, error) { return true, nil }
		if header.Cluster != t.ID {
			if rewrite, err = k3s.CloneFilter(ctx, header.SecretsKey, keys.SecretsKey); err != nil {
				return err
			}
		}
		if err := recordAddons(t.Dir, header.Addons); err != nil {
			return err
		}
		return entries(func(e datastore.Entry) error {
			if !k3s.IsContentKey(e.Key) {
				return nil
			}
			if keep, err := rewrite(&e); !keep || err != nil {
				return err
			}
			return each(e)
		})
	})
}

// recordAddons adds a snapshot's add-on objects to the cluster's list. If the load then fails, the extra entries do no
// harm: the keeper counts an object that does not exist as removed.
func recordAddons(dir state.ClusterDir, addons []baseline.Ref) error {
	known := addonsOf(dir)
	added := slices.DeleteFunc(addons, func(ref baseline.Ref) bool { return slices.Contains(known, ref) })
	if len(added) == 0 {
		return nil
	}
	return state.Write(dir.BaselineFile(), new(append(known, added...)))
}

// LoadedMark returns the mark of a cluster's last Load or Restore, or "" if there has been none.
func LoadedMark(ctx context.Context, dir state.ClusterDir) (string, error) {
	mark, err := datastore.Get(ctx, datastore.SourceFor(dir), k3s.LoadedKey)
	return string(mark), err
}

// Rebuild replaces a cluster's whole datastore, including its identity, with a snapshot of the same cluster.
func Rebuild(ctx context.Context, r io.Reader, key *agestream.Key, dir state.ClusterDir) error {
	return Read(r, key, func(_ Header, entries Entries) error {
		return datastore.Replace(ctx, datastore.SourceFor(dir), func(string) bool { return false }, entries)
	})
}
