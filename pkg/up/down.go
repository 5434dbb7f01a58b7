package up

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/pkg/internal/nodes/local"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// stopGrace is how long a process has to exit before it is killed. It is short, because kcp would wait a minute for
	// its clients' watches. Its etcd, like everything else here, loses nothing by being killed.
	stopGrace = 3 * time.Second
	// supervisorGrace leaves the supervisor time to stop the other processes in order.
	supervisorGrace = time.Minute
)

// Down stops every process of a state folder, the clusters too, and keeps the data.
func Down(ctx context.Context, dir state.Dir) error {
	lock, err := proclock.Preempt(ctx, dir.LockFile(state.RoleUp), supervisorGrace)
	if errors.Is(err, os.ErrNotExist) {
		return nil // nothing ever ran here
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	return stopAll(ctx, dir)
}

// stopAll stops the provider and the front first, because they would restart the keepers.
func stopAll(ctx context.Context, dir state.Dir) error {
	if err := stopRoles(ctx, dir, state.RoleProvider, state.RoleFront); err != nil {
		return err
	}

	var group errgroup.Group
	group.SetLimit(64)
	group.Go(func() error { return stopRoles(ctx, dir, state.RoleKCP) })
	group.Go(func() error { return stopRoles(ctx, dir, state.RoleVault) })
	group.Go(func() error { return local.Stop(ctx, dir) })
	ids, err := dir.IDs()
	for _, id := range ids {
		group.Go(func() error { return releaseLock(keeperlink.Client{Dir: dir}.Stop(ctx, id)) })
	}
	return errors.Join(err, group.Wait())
}

// stopRoles stops the process of each role, in order.
func stopRoles(ctx context.Context, dir state.Dir, roles ...state.Role) error {
	for _, role := range roles {
		if err := releaseLock(proclock.Preempt(ctx, dir.LockFile(role), stopGrace)); err != nil {
			return err
		}
	}
	return nil
}

// releaseLock releases a lock that was taken only to stop its holder.
func releaseLock(lock proclock.Lock, err error) error {
	if err != nil {
		return err
	}
	return lock.Close()
}
