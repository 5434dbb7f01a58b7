package cgroup

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	freezeFile = "cgroup.freeze"
	// noController is in no hierarchy of cgroup v1.
	noController = "none"
)

// findFreezer returns the Freezer of a tree whose top folders have a name. A host with cgroup v1 usually
// has a v2 hierarchy too, without controllers. The freezer of cgroup v1 is no substitute, because not even SIGKILL ends
// a process that it holds.
func (h host) findFreezer(tree Tree, name string) string {
	if tree.Memory != "" && isV2(filepath.Dir(tree.Memory)) {
		return tree.Memory
	}
	h.mount = filepath.Join(h.mount, "unified")
	if dir := h.own(noController); isV2(dir) && unix.Access(dir, unix.W_OK) == nil {
		return filepath.Join(dir, name)
	}
	return ""
}

// Freeze moves a process into a child of the cluster's cgroup, and freezes that. The process stays there after the
// thaw. With cgroup v2, Enter takes it out again, which would also thaw it.
func (g Group) Freeze(pid int) (thaw func() error, err error) {
	if g.Freezer == "" {
		return nil, errors.ErrUnsupported
	}
	dir := filepath.Join(g.Freezer, g.ID, "slot")
	if g.Freezer == g.Memory { // the process has to stay under the cluster's limits
		dir = filepath.Join(g.path(g.Memory)[2], "slot")
	}
	for range maxAttempts {
		if err = os.MkdirAll(dir, 0o755); err == nil {
			err = write(dir, procs, pid)
		}
		if !wasPruned(err) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	return func() error { return write(dir, freezeFile, 0) }, write(dir, freezeFile, 1)
}
