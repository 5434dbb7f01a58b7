// Package startcheck finds out, without starting a cluster, whether the host still has all that a start needs. It also
// explains what is missing to the cluster's tenant, with the fix and without the host's paths.
package startcheck

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"k8s.io/client-go/util/keyutil"

	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// The errors for missing prerequisites of a start, other than the datastore.
var (
	ErrKeysMissing     = errors.New("the keys are missing")
	ErrKeysDamaged     = errors.New("the keys are damaged")
	ErrStateUnreadable = errors.New("the cluster's state files cannot be read")
	ErrNoBinary        = errors.New("the cluster's k3s is not on the host")
	// ErrInaccessible stands for any other reason for which a Monitor could not check a cluster.
	ErrInaccessible = errors.New("the host cannot use the cluster's files")
)

// Keys reads a cluster's keys, and checks that each of them can be used.
func Keys(dir state.ClusterDir) (*state.Keys, error) {
	keys, err := dir.Keys()
	if errors.Is(err, os.ErrNotExist) {
		return nil, ErrKeysMissing
	}
	if isIOError(err) {
		return nil, err
	}
	if err == nil {
		err = validateKeys(keys)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrKeysDamaged, err)
	}
	return keys, nil
}

// isIOError reports whether a file could not be read for a reason that says nothing of its content, as with a wrong
// owner or too many open files.
func isIOError(err error) bool {
	_, ok := errors.AsType[*fs.PathError](err)
	return ok && !errors.Is(err, fs.ErrNotExist)
}

func classifyStateError(err error) error {
	if isIOError(err) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrStateUnreadable, err)
}

func validateKeys(keys *state.Keys) error {
	for _, authority := range []pki.Pair{keys.AccessCA, keys.ServerCA, keys.ClientCA, keys.RequestHeaderCA} {
		pair, err := authority.TLS()
		if err != nil {
			return err
		}
		cert, err := x509.ParseCertificate(pair.Certificate[0])
		if err != nil {
			return err
		}
		if err := cert.CheckSignatureFrom(cert); err != nil {
			return err
		}
	}
	if len(keys.SecretsKey) != state.SecretsKeySize || keys.Token == "" {
		return errors.New("the key for Secrets or the server token is incomplete")
	}
	_, err := keyutil.ParsePrivateKeyPEM([]byte(keys.ServiceAccountKey))
	return err
}

// requirements is what a start needs besides the state files and the keys, according to the state files.
type requirements struct {
	binary     string
	onPostgres bool
	// sqlite is false until the cluster has served, because the SQLite file may be empty until then.
	sqlite bool
}

func readRequirements(dir state.ClusterDir) (requirements, error) {
	cluster, loadErr := dir.Load()
	served, servedErr := dir.Served()
	if err := errors.Join(loadErr, servedErr); err != nil {
		return requirements{}, classifyStateError(err)
	}
	onPostgres := cluster.OnPostgres()
	return requirements{
		binary:     cluster.Release.Binary,
		onPostgres: onPostgres,
		sqlite:     !onPostgres && served.Version != "",
	}, nil
}

// checkFiles checks what a start needs from the host's disk. Of a datastore it reads only the first pages, unless
// the datastore is known to be damaged.
func checkFiles(ctx context.Context, dir state.ClusterDir, needs requirements) error {
	if _, err := Keys(dir); err != nil {
		return err
	}
	_, err := os.Stat(needs.binary)
	if isIOError(err) {
		return err
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNoBinary, err)
	}
	if needs.sqlite {
		return datastore.File(dir.DatastoreFile()).QuickCheck(ctx)
	}
	if _, err := dir.DatabaseLogin(); needs.onPostgres && err != nil {
		return classifyStateError(err)
	}
	return nil
}
