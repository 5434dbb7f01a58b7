package peer

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path"
	"slices"
	"time"

	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

// movedPaths are the parts of a cluster's folder that move with it. The rest is specific to the host.
var movedPaths = slices.Concat(state.ProviderFiles, state.KeeperFiles, []string{"data", "images", "logs"})

const (
	// endMarker is the last entry of a complete archive. tar cannot detect a truncation between two files.
	endMarker = "end"
	// stallTimeout is how long a move waits for a host that makes no progress.
	stallTimeout = 30 * time.Second
)

// timeoutConn is a connection whose reads and writes fail after stallTimeout.
type timeoutConn struct{ net.Conn }

func (c timeoutConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallTimeout)) // if this fails, so does Read
	return c.Conn.Read(p)
}

func (c timeoutConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallTimeout)) // if this fails, so does Write
	return c.Conn.Write(p)
}

// SendFolder answers an OpFetch. It holds the keeper's lock, so the folder does not change meanwhile.
func SendFolder(conn net.Conn, dir state.ClusterDir, epoch int64) error {
	// The first check keeps a stale request from taking the lock of a cluster that stays here.
	if !isMoving(dir, epoch) {
		return Reply(conn, ErrNotHere)
	}
	lock, err := proclock.TryAcquire(dir.KeeperLock())
	if err != nil {
		return Reply(conn, ErrNotHere)
	}
	defer lock.Close()
	if !isMoving(dir, epoch) {
		return Reply(conn, ErrNotHere)
	}
	if err := Reply(conn, nil); err != nil {
		return err
	}

	archive := tar.NewWriter(timeoutConn{conn})
	folder := os.DirFS(string(dir))
	for _, top := range movedPaths {
		if _, err := fs.Stat(folder, top); errors.Is(err, os.ErrNotExist) {
			continue
		}
		err := fs.WalkDir(folder, top, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			return sendFile(archive, folder, name)
		})
		if err != nil {
			return err
		}
	}
	return errors.Join(archive.WriteHeader(&tar.Header{Name: endMarker}), archive.Close())
}

func isMoving(dir state.ClusterDir, epoch int64) bool {
	cluster, err := dir.Load()
	return err == nil && cluster.Lifecycle == state.Moving && cluster.Epoch == epoch
}

func sendFile(archive *tar.Writer, folder fs.FS, name string) error {
	file, err := folder.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: info.Size(), ModTime: info.ModTime()}); err != nil {
		return err
	}
	_, err = io.Copy(archive, file)
	return err
}

// ReceiveFolder returns when all that SendFolder has sent is on the disk.
func ReceiveFolder(conn net.Conn, into state.ClusterDir) error {
	root, err := os.OpenRoot(string(into))
	if err != nil {
		return err
	}
	defer root.Close()

	archive := tar.NewReader(timeoutConn{conn})
	for {
		header, err := archive.Next()
		if err != nil {
			return fmt.Errorf("the folder is cut short: %w", err)
		}
		if header.Name == endMarker {
			return nil
		}
		if err := receiveFile(root, header, archive); err != nil {
			return err
		}
	}
}

// receiveFile writes one file, and syncs it and every folder above it.
func receiveFile(root *os.Root, header *tar.Header, content io.Reader) error {
	if err := root.MkdirAll(path.Dir(header.Name), 0o700); err != nil {
		return err
	}
	file, err := root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	err = errors.Join(err, file.Sync(), file.Close(), root.Chtimes(header.Name, header.ModTime, header.ModTime))
	for folder := header.Name; err == nil && folder != "."; {
		folder = path.Dir(folder)
		err = atomicfile.SyncDir(path.Join(root.Name(), folder)) //nolint:gosec // root.MkdirAll has checked the path
	}
	return err
}
