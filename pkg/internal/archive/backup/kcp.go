package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	etcd "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	etcdDir          = "kcp/etcd-server/"
	etcdName         = "kcp/etcd.snapshot"
	etcdProbeTimeout = 20 * time.Second
	etcdTimeout      = 10 * time.Minute
)

// addKCP adds the kcp that "slipway up" runs, if the state folder has one.
func (b *writer) addKCP(ctx context.Context) error {
	if _, err := os.Stat(b.dir.Path(etcdDir)); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	b.KCP = true
	if err := b.addStream(etcdName, func(w io.Writer) error { return saveEtcd(ctx, w, b.dir) }); err != nil {
		return fmt.Errorf("copy kcp: %w", err)
	}
	return b.addFiles(ctx, b.dir.Path("kcp"), "tokens.csv", "removed-users.json", "sa.key")
}

// etcdPort reads the port of kcp's embedded etcd from kcp's command line, because it differs at each start.
func etcdPort(dir state.Dir) (string, error) {
	pid, _, _ := proclock.Holder(dir.LockFile(state.RoleKCP))
	cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	for arg := range strings.SplitSeq(string(cmdline), "\x00") {
		if port, found := strings.CutPrefix(arg, "--embedded-etcd-client-port="); found {
			return port, nil
		}
	}
	return "", errors.New("it is not running: run slipway up first, or copy the state folder as it is")
}

func saveEtcd(ctx context.Context, w io.Writer, dir state.Dir) error {
	port, err := etcdPort(dir)
	if err != nil {
		return err
	}
	secret := func(name string) string { return dir.Path(etcdDir, "secrets", name) }
	tlsConfig, err := transport.TLSInfo{
		CertFile:      secret("client/cert.pem"),
		KeyFile:       secret("client/key.pem"),
		TrustedCAFile: secret("ca/cert.pem"),
	}.ClientConfig()
	if err != nil {
		return err
	}
	client, err := etcd.New(etcd.Config{
		Endpoints: []string{"https://localhost:" + port},
		TLS:       tlsConfig,
		Logger:    zap.NewNop(),
	})
	if err != nil {
		return err
	}
	defer client.Close()

	probeCtx, cancel := context.WithTimeout(ctx, etcdProbeTimeout)
	defer cancel()
	if _, err := client.MemberList(probeCtx); err != nil {
		return fmt.Errorf("its etcd does not answer: %w", err)
	}
	ctx, cancel = context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	data, err := client.SnapshotWithVersion(ctx)
	if err != nil {
		return err
	}
	defer data.Snapshot.Close()
	_, err = io.Copy(w, data.Snapshot)
	return err
}

// restoreEtcd turns the unpacked snapshot into the database of a new etcd member. With no write-ahead log beside it,
// etcd starts a new cluster on that database.
func restoreEtcd(dir state.Dir) error {
	path := dir.Path(etcdDir, "member/snap/db")
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := os.Rename(dir.Path(etcdName), path); err != nil {
		return err
	}
	if err := verifyAndStripChecksum(path); err != nil {
		return err
	}
	db, err := bolt.Open(path, 0o600, nil)
	if err != nil {
		return err
	}
	return errors.Join(db.Update(resetMembership), db.Close())
}

// resetMembership removes the old cluster's members and its position in the Raft log.
func resetMembership(tx *bolt.Tx) (err error) {
	for _, name := range []string{"members", "members_removed"} {
		if tx.Bucket([]byte(name)) != nil {
			err = errors.Join(err, tx.DeleteBucket([]byte(name)))
		}
	}
	meta := tx.Bucket([]byte("meta"))
	if meta == nil {
		return errors.New("it is not an etcd database")
	}
	for _, key := range []string{"consistent_index", "term", "confState"} {
		err = errors.Join(err, meta.Delete([]byte(key)))
	}
	return err
}

// verifyAndStripChecksum checks the SHA-256 that etcd appends to a snapshot, and cuts it off.
func verifyAndStripChecksum(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(-sha256.Size, io.SeekEnd)
	if err != nil {
		return err
	}
	want, readErr := io.ReadAll(file)
	sum := sha256.New()
	if _, err := io.Copy(sum, io.NewSectionReader(file, 0, size)); err != nil || readErr != nil {
		return errors.Join(err, readErr)
	}
	if !bytes.Equal(want, sum.Sum(nil)) {
		return errors.New("its checksum is wrong")
	}
	return file.Truncate(size)
}
