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
	// stopGrace is short because kcp would wait a minute for its clients' watches, and its etcd,
	// like everything else here, loses nothing by being killed.
	stopGrace = 3 * time.Second
	// supervisorGrace leaves the supervisor time to stop the rest in order.
	supervisorGrace = time.Minute
)

// Down stops every process of a state folder, the clusters too, and keeps the data.
func Down(ctx context.Context, stateDir string) error {
	dir, err := state.AtUnchecked(stateDir) // so that a host can be stopped after a step back
	if err != nil {
		return err
	}
	lock, err := proclock.Seize(ctx, dir.LockFile(state.RoleUp), supervisorGrace)
	if errors.Is(err, os.ErrNotExist) {
		return nil // nothing ever ran here
	} else if err != nil {
		return err
	}
	defer lock.Close()
	return stopAll(ctx, dir)
}

// stopRoles ends the process of each role, in order.
func stopRoles(ctx context.Context, dir state.Dir, roles ...state.Role) error {
	for _, role := range roles {
		if err := release(proclock.Seize(ctx, dir.LockFile(role), stopGrace)); err != nil {
			return err
		}
	}
	return nil
}

func release(lock proclock.Lock, err error) error {
	if err != nil {
		return err
	}
	return lock.Close()
}

// stopAll ends the provider and the front first, as they would start the keepers again.
func stopAll(ctx context.Context, dir state.Dir) error {
	if err := stopRoles(ctx, dir, state.RoleProvider, state.RoleFront); err != nil {
		return err
	}
	ids, err := dir.IDs()
	var group errgroup.Group
	group.SetLimit(64)
	for _, role := range []state.Role{state.RoleKCP, state.RoleVault} {
		group.Go(func() error { return stopRoles(ctx, dir, role) })
	}
	group.Go(func() error { return local.Stop(ctx, dir) })
	for _, id := range ids {
		group.Go(func() error { return release(keeperlink.Client{Dir: dir}.Stop(ctx, id)) })
	}
	return errors.Join(err, group.Wait())
}
