package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/filestore"
)

// storeCheckTimeout bounds how long Check waits for a store's answer.
const storeCheckTimeout = 5 * time.Second

// Snapshots says where snapshots go. An empty path keeps its value from the previous run.
type Snapshots struct {
	// Store is a folder, or s3://BUCKET/PREFIX?endpoint=URL&region=REGION. At first, it is snapshots/ in StateDir.
	Store string
	// CredentialsFile sets AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for a bucket.
	CredentialsFile string
	// KeyFile is the installation key: the age identities that encrypt snapshots, and the keys that a cluster's
	// database holds. At first, it is made in StateDir.
	KeyFile string
	// Retention is how long a deleted cluster, and a deleted workspace's vault, can be brought back. With
	// zero, they cannot.
	Retention time.Duration
}

// settings merges s with the settings of the previous run, and validates the result. It makes no request to a bucket,
// because clusters have to run while that is down.
func (s Snapshots) settings(ctx context.Context, dir state.Dir) (next state.SnapshotSettings, err error) {
	if s.Retention < 0 {
		return next, errors.New("--retention cannot be negative")
	}
	previous, err := dir.Snapshots().Settings()
	next = previous
	if err := errors.Join(err,
		setPath(&next.Store, s.Store),
		setPath(&next.CredentialsFile, s.CredentialsFile),
		setPath(&next.KeyFile, s.KeyFile),
	); err != nil {
		return next, err
	}
	if isSameFolder(next.Store, dir.Snapshots().Dir()) {
		next.Store = ""
	}

	if _, err := agestream.ReadKey(next.KeyFile); s.KeyFile != "" && err != nil && !errors.Is(err, os.ErrNotExist) {
		return next, fmt.Errorf("--installation-key-file: %w", err)
	}
	if s.CredentialsFile != "" && next.Store == "" {
		return next, errors.New("--snapshot-credentials-file is for a bucket: give its --snapshot-store")
	}
	if next.Store == "" || (s.Store == "" && s.CredentialsFile == "") {
		return next, nil
	}
	store, err := filestore.New(next.Store, next.CredentialsFile)
	if err == nil && !filestore.IsURL(next.Store) && next.Store != previous.Store {
		err = store.Check(ctx)
	}
	if err != nil {
		return next, fmt.Errorf("--snapshot-store: %w", err)
	}
	return next, nil
}

// setPath replaces a setting with a flag's URL or absolute path, unless the flag is empty.
func setPath(setting *string, flag string) (err error) {
	if flag != "" && !filestore.IsURL(flag) {
		flag, err = filepath.Abs(flag)
	}
	*setting = cmp.Or(flag, *setting)
	return err
}

func isSameFolder(a, b string) bool {
	infoA, _ := os.Stat(a)
	infoB, _ := os.Stat(b)
	return a == b || os.SameFile(infoA, infoB) // SameFile is false for a folder that does not exist.
}

// checkKeyFile finds an --installation-key-file that is probably mistyped. Run would create a key there, or go on
// without one.
func (s Snapshots) checkKeyFile(dir state.Dir) error {
	if _, err := os.Stat(s.KeyFile); s.KeyFile == "" || !errors.Is(err, os.ErrNotExist) {
		return nil
	}
	// The settings method reports the two errors that are ignored here.
	current, _ := dir.Snapshots().CurrentKeyFile()
	folder, _ := filepath.Abs(filepath.Dir(s.KeyFile))
	if _, err := os.Stat(current); err == nil {
		return fmt.Errorf("--installation-key-file %s does not exist, and this host's key is %s: "+
			"copy it there, or correct the path", s.KeyFile, current)
	}
	if _, err := os.Stat(folder); err != nil && folder != string(dir) {
		return fmt.Errorf("--installation-key-file %s cannot be made: %w", s.KeyFile, err)
	}
	return nil
}

// Check returns the error that Run would return for these settings, and changes nothing. It warns if the store cannot
// be used.
func (s Snapshots) Check(ctx context.Context, stateDir string, warnings io.Writer) error {
	dir, err := state.At(stateDir)
	if err != nil {
		return err
	}
	if err := s.checkKeyFile(dir); err != nil {
		fmt.Fprintf(warnings, "warning: %v\n", err)
	}
	settings, err := s.settings(ctx, dir)
	if err != nil || settings.Store == "" {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, storeCheckTimeout)
	defer cancel()
	store, err := filestore.New(settings.Store, settings.CredentialsFile)
	if err == nil {
		err = store.Check(ctx)
	}
	if err != nil {
		fmt.Fprintf(warnings, "warning: snapshots will wait on this host, as %v\n", err)
	}
	return nil
}
