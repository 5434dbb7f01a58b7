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

// moved is all of a cluster's folder that is not the host's own.
var moved = slices.Concat(state.ProviderFiles, state.KeeperFiles, []string{"data", "images", "logs"})

const (
	// lastEntry ends an archive that is whole: tar takes one that is cut between two files for that.
	lastEntry = "end"
	// stallTimeout is how long a move waits for a host that has stopped.
	stallTimeout = 30 * time.Second
)

// steady is a connection that fails once it stalls.
type steady struct{ net.Conn }

func (s steady) Read(p []byte) (int, error) {
	_ = s.SetDeadline(time.Now().Add(stallTimeout)) // the read fails too
	return s.Conn.Read(p)
}

func (s steady) Write(p []byte) (int, error) {
	_ = s.SetDeadline(time.Now().Add(stallTimeout)) // likewise
	return s.Conn.Write(p)
}

// SendFolder answers an OpFetch. It holds the keeper's lock, so nothing changes meanwhile.
func SendFolder(conn net.Conn, dir state.ClusterDir, epoch int64) error {
	leaving := func() bool {
		cluster, err := dir.Load()
		return err == nil && cluster.Lifecycle == state.Moving && cluster.Epoch == epoch
	}
	if !leaving() {
		return Reply(conn, ErrNotHere)
	}
	lock, err := proclock.TryAcquire(dir.KeeperLock())
	if err != nil {
		return Reply(conn, ErrNotHere)
	}
	defer lock.Close()
	if !leaving() {
		return Reply(conn, ErrNotHere)
	} else if err := Reply(conn, nil); err != nil {
		return err
	}
	archive, folder := tar.NewWriter(steady{conn}), os.DirFS(string(dir))
	for _, top := range moved {
		if _, err := fs.Stat(folder, top); errors.Is(err, os.ErrNotExist) {
			continue
		} else if err := fs.WalkDir(folder, top, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				err = send(archive, folder, name)
			}
			return err
		}); err != nil {
			return err
		}
	}
	return errors.Join(archive.WriteHeader(&tar.Header{Name: lastEntry}), archive.Close())
}

func send(archive *tar.Writer, folder fs.FS, name string) error {
	file, err := folder.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err == nil {
		err = archive.WriteHeader(&tar.Header{Name: name, Size: info.Size(), ModTime: info.ModTime()})
	}
	if err == nil {
		_, err = io.Copy(archive, file)
	}
	return err
}

// ReceiveFolder returns when all that SendFolder has sent is on the disk.
func ReceiveFolder(conn net.Conn, into state.ClusterDir) error {
	root, err := os.OpenRoot(string(into))
	if err != nil {
		return err
	}
	defer root.Close()
	for archive := tar.NewReader(steady{conn}); ; {
		header, err := archive.Next()
		if err != nil {
			return fmt.Errorf("the folder is cut short: %w", err)
		} else if header.Name == lastEntry {
			return nil
		} else if err := receive(root, header, archive); err != nil {
			return err
		}
	}
}

func receive(root *os.Root, header *tar.Header, content io.Reader) error {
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
		err = atomicfile.SyncDir(path.Join(root.Name(), folder)) //nolint:gosec // the root has just made it
	}
	return err
}
