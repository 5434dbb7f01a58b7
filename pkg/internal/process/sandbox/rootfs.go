package sandbox

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
)

// stagingDir is where the new root is mounted while it is being built. Every host has this folder.
const stagingDir = "/dev"

const noPrivileges = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// enterRoot builds the sandbox's file system, and detaches the host's.
func enterRoot(config setup, trees fdpass.Files) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	if err := unix.Mount("sandbox", stagingDir, "tmpfs", noPrivileges, "mode=0755,size=1m"); err != nil {
		return fmt.Errorf("mount the root: %w", err)
	}
	for i, m := range config.Mounts {
		if err := attachTree(trees[i], m); err != nil {
			return fmt.Errorf("mount %s: %w", m.Source, err)
		}
	}
	for name, content := range map[string]string{
		"/etc/hosts":  "127.0.0.1 localhost " + config.Hostname + "\n::1 localhost\n",
		"/etc/passwd": fmt.Sprintf("sandbox:x:%[1]d:%[1]d::%[2]s:/nonexistent\n", insideID, DataDir),
	} {
		if err := writeFile(stagingDir+name, content); err != nil {
			return err
		}
	}
	if err := mountNew("tmpfs", "/tmp", scratchOptions); err != nil {
		return err
	}
	if !slices.ContainsFunc(config.Mounts, func(m mount) bool { return m.Target == DataDir }) {
		if err := mountNew("tmpfs", DataDir, scratchOptions); err != nil {
			return err
		}
	}
	if err := mountNew("proc", "/proc", ""); err != nil {
		return err
	}
	// The program must not create user namespaces, in which it would have capabilities again.
	if err := os.WriteFile(stagingDir+"/proc/sys/user/max_user_namespaces", []byte("0"), 0); err != nil {
		return err
	}
	if err := pivot(); err != nil {
		return fmt.Errorf("leave the host's file system: %w", err)
	}
	attributes := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	for _, path := range []string{"/", "/proc"} {
		if err := unix.MountSetattr(unix.AT_FDCWD, path, 0, attributes); err != nil {
			return fmt.Errorf("make %s read-only: %w", path, err)
		}
	}
	return nil
}

// writeDataFiles creates the files of Spec.Files, which it reads as JSON.
func writeDataFiles(from io.Reader) error {
	var files map[string]string
	if err := json.NewDecoder(from).Decode(&files); err != nil {
		return err
	}
	for name, content := range files {
		path := filepath.Join(DataDir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			return err
		}
	}
	return nil
}

func attachTree(tree *os.File, m mount) error {
	info, err := tree.Stat()
	if err != nil {
		return err
	}
	target := stagingDir + m.Target
	if info.IsDir() {
		err = os.MkdirAll(target, 0o755)
	} else {
		err = writeFile(target, "")
	}
	if err != nil {
		return err
	}
	attributes := &unix.MountAttr{Attr_set: m.Attributes, Propagation: unix.MS_PRIVATE}
	if err := unix.MoveMount(int(tree.Fd()), "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return err
	}
	return unix.MountSetattr(unix.AT_FDCWD, target, 0, attributes)
}

func writeFile(path, content string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(content), 0o444)
}

func mountNew(kind, target, options string) error {
	if err := os.Mkdir(stagingDir+target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(kind, stagingDir+target, kind, noPrivileges, options); err != nil {
		return fmt.Errorf("mount %s: %w", target, err)
	}
	return nil
}

func pivot() error {
	if err := os.Chdir(stagingDir); err != nil {
		return err
	}
	// This stacks the old root on the new one, from where it is unmounted.
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	return os.Chdir("/")
}
