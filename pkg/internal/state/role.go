package state

import (
	"errors"
	"fmt"
	"os"

	"slipway.dev/slipway/pkg/internal/process/proclock"
)

// Role names a kind of process.
type Role string

// The roles. A state folder has at most one process in each role from RoleUp to RoleFront.
const (
	RoleUp       Role = "up"
	RoleKCP      Role = "kcp"
	RoleProvider Role = "provider"
	RoleVault    Role = "vault"
	RoleFront    Role = "front"
	RoleKeeper   Role = "keeper"
	RoleSlot     Role = "slot"
	RoleESO      Role = "eso"
	RoleNode     Role = "node"
)

// LockFile returns the path of a role's lock.
func (d Dir) LockFile(role Role) string { return d.Path("run", string(role)+".lock") }

// Socket returns the path of a role's socket.
func (d Dir) Socket(role Role) string { return d.Path("run", string(role)+".sock") }

// IsRunning reports whether a process holds the role's lock.
func (d Dir) IsRunning(role Role) bool {
	_, held, _ := proclock.Holder(d.LockFile(role))
	return held
}

// AcquireRole takes a role's lock for this process, which keeps the role until it closes the lock.
func (d Dir) AcquireRole(role Role) (proclock.Lock, error) {
	lock, err := proclock.TryAcquire(d.LockFile(role))
	if errors.Is(err, proclock.ErrHeld) {
		pid, _, _ := proclock.Holder(d.LockFile(role))
		return lock, fmt.Errorf("slipway %s already runs on %s, as process %d: stop it, or give another --state-dir",
			role, d, pid)
	}
	if err != nil {
		return lock, err
	}
	if err := lock.SetPID(os.Getpid()); err != nil {
		lock.Close()
		return lock, err
	}
	return lock, nil
}
