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

// Target is a cluster that is to be given a snapshot. Nothing may run on it meanwhile.
type Target struct {
	Dir state.ClusterDir
	ID  state.ID
	// Mark is written with the snapshot's entries, and is what Loaded returns afterwards.
	Mark string
}

// Load gives a new cluster the content of a snapshot, and leaves it its identity. It happens whole or not at all.
func Load(ctx context.Context, r io.Reader, key *agestream.Key, target Target) error {
	keys, err := target.Dir.Keys()
	if err != nil {
		return err
	}
	return target.replace(ctx, func(put func(datastore.Entry) error) error {
		return target.readContent(ctx, r, key, keys, put)
	})
}

// Restore is Load for a cluster that has run. It brings back no token that has been revoked there.
func Restore(ctx context.Context, r io.ReadSeeker, key *agestream.Key, target Target) error {
	keys, err := target.Dir.Keys()
	if err != nil {
		return err
	}
	tokens, err := k3s.NewTokenFilter(keys)
	if err != nil {
		return err
	}
	return target.replace(ctx, func(put func(datastore.Entry) error) error {
		// This is another connection, so it sees the datastore as it was before the transaction.
		if err := datastore.Read(ctx, datastore.Of(target.Dir), func(e datastore.Entry) error {
			tokens.NoteLive(ctx, e)
			return nil
		}); err != nil {
			return err
		}
		for _, each := range []func(datastore.Entry) error{
			func(e datastore.Entry) error {
				tokens.NoteRestored(ctx, e)
				return nil
			},
			func(e datastore.Entry) error {
				if err := tokens.Rewrite(ctx, &e); err != nil {
					return err
				}
				return put(e)
			},
		} {
			if _, err := r.Seek(0, io.SeekStart); err != nil {
				return err
			}
			if err := target.readContent(ctx, r, key, keys, each); err != nil {
				return err
			}
		}
		return nil
	})
}

// replace replaces the target's content with what fill puts, in one transaction.
func (t Target) replace(ctx context.Context, fill func(put func(datastore.Entry) error) error) error {
	return datastore.Replace(ctx, datastore.Of(t.Dir), k3s.OfIdentity, func(put func(datastore.Entry) error) error {
		if err := put(datastore.Entry{Key: k3s.LoadedKey, Value: []byte(t.Mark)}); err != nil {
			return err
		}
		return fill(put)
	})
}

// readContent calls each with those of a snapshot's entries that the target takes, as it has to store them.
func (t Target) readContent(ctx context.Context, r io.Reader, key *agestream.Key, keys *state.Keys, each func(datastore.Entry) error) error {
	return Read(r, key, func(header Header, entries Entries) (err error) {
		fit := func(*datastore.Entry) (bool, error) { return true, nil }
		if header.Cluster != t.ID {
			if fit, err = k3s.Transplant(ctx, header.SecretsKey, keys.SecretsKey); err != nil {
				return err
			}
		}
		if err := noteAddons(t.Dir, header.Addons); err != nil {
			return err
		}
		return entries(func(e datastore.Entry) error {
			if !k3s.OfContent(e.Key) {
				return nil
			}
			if fits, err := fit(&e); !fits || err != nil {
				return err
			}
			return each(e)
		})
	})
}

// noteAddons may list too many: one that is not there counts as removed.
func noteAddons(dir state.ClusterDir, coming []baseline.Ref) error {
	given := addonsOf(dir)
	if coming = slices.DeleteFunc(coming, func(ref baseline.Ref) bool { return slices.Contains(given, ref) }); len(coming) == 0 {
		return nil
	}
	return state.Write(dir.BaselineFile(), new(append(given, coming...)))
}

// Loaded returns the mark of a cluster's last Load or Restore, if it has had one.
func Loaded(ctx context.Context, dir state.ClusterDir) (string, error) {
	mark, err := datastore.Get(ctx, datastore.Of(dir), k3s.LoadedKey)
	return string(mark), err
}

// Rebuild makes a cluster's datastore anew from a snapshot of its own, with its identity.
func Rebuild(ctx context.Context, r io.Reader, key *agestream.Key, dir state.ClusterDir) error {
	return Read(r, key, func(_ Header, entries Entries) error {
		return datastore.Replace(ctx, datastore.Of(dir), func(string) bool { return false }, entries)
	})
}
