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

// Snapshots says where snapshots go. A path that is empty is the one of last time.
type Snapshots struct {
	// Store is a folder, or s3://BUCKET/PREFIX?endpoint=URL&region=REGION. At first, it is snapshots/ in StateDir.
	Store string
	// CredentialsFile sets AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for a bucket.
	CredentialsFile string
	// KeyFile is the installation key: the age identities that encrypt them, and the keys that a cluster's
	// database holds. At first, it is made in StateDir.
	KeyFile string
	// Retention is how long a deleted cluster, and a deleted workspace's vault, can be brought back. Zero
	// is not at all.
	Retention time.Duration
}

// settings completes s with the settings of last time, and checks them. It asks no bucket: clusters run while that is away.
func (s Snapshots) settings(ctx context.Context, dir state.Dir) (state.SnapshotSettings, error) {
	last, err := dir.Snapshots().Settings()
	if s.Retention < 0 {
		err = errors.New("--retention cannot be negative")
	}
	absolute := func(path string) string {
		if path == "" || filestore.IsURL(path) {
			return path
		}
		path, failure := filepath.Abs(path)
		err = errors.Join(err, failure)
		return path
	}
	next := state.SnapshotSettings{
		Store: cmp.Or(absolute(s.Store), last.Store), CredentialsFile: cmp.Or(absolute(s.CredentialsFile), last.CredentialsFile), KeyFile: cmp.Or(absolute(s.KeyFile), last.KeyFile),
	}
	if err != nil {
		return next, err
	}
	if own, _ := filepath.EvalSymlinks(dir.Snapshots().Dir()); next.Store != "" {
		if named, _ := filepath.EvalSymlinks(next.Store); next.Store == dir.Snapshots().Dir() || (named == own && own != "") {
			next.Store = ""
		}
	}
	if _, err := agestream.ReadKey(dir.Snapshots().KeyFile(next)); s.KeyFile != "" && err != nil && !errors.Is(err, os.ErrNotExist) {
		return next, fmt.Errorf("--installation-key-file: %w", err)
	}
	if s.CredentialsFile != "" && next.Store == "" {
		return next, errors.New("--snapshot-credentials-file is for a bucket: give its --snapshot-store")
	} else if next.Store == "" || (s.Store == "" && s.CredentialsFile == "") {
		return next, nil
	}
	store, err := filestore.At(next.Store, next.CredentialsFile)
	if err == nil && !filestore.IsURL(next.Store) && next.Store != last.Store {
		err = store.Check(ctx)
	}
	if err != nil {
		return next, fmt.Errorf("--snapshot-store: %w", err)
	}
	return next, nil
}

// checkKeyFile finds a --installation-key-file that is probably mistyped. Run would make a key there, or go on with none.
func (s Snapshots) checkKeyFile(dir state.Dir) error {
	if _, err := os.Stat(s.KeyFile); s.KeyFile == "" || !errors.Is(err, os.ErrNotExist) {
		return nil
	}
	last, _ := dir.Snapshots().Settings() // settings reports that
	if _, err := os.Stat(dir.Snapshots().KeyFile(last)); err == nil {
		return fmt.Errorf("--installation-key-file %s does not exist, and this host's key is %s: copy it there, or correct the path", s.KeyFile, dir.Snapshots().KeyFile(last))
	}
	folder, _ := filepath.Abs(filepath.Dir(s.KeyFile)) // likewise
	if _, err := os.Stat(folder); err != nil && folder != string(dir) {
		return fmt.Errorf("--installation-key-file %s cannot be made: %w", s.KeyFile, err)
	}
	return nil
}

// checkTimeout bounds how long a start waits for a store's answer.
const checkTimeout = 5 * time.Second

// Check returns what Run would for these settings, and changes nothing. It warns of a store that cannot be used.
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
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	store, err := filestore.At(settings.Store, settings.CredentialsFile)
	if err == nil {
		err = store.Check(ctx)
	}
	if err != nil {
		fmt.Fprintf(warnings, "warning: snapshots will wait on this host, as %v\n", err)
	}
	return nil
}
