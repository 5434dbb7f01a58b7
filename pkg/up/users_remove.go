package up

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"slipway.dev/slipway/pkg/internal/client/revoke"
	"slipway.dev/slipway/pkg/internal/client/userclient"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

// removedUsers has the users that were removed, by name. kcp's RBAC, and the owners of objects, know a user only by
// name, so whoever gets the name next inherits what is left.
type removedUsers map[string]removedUser

type removedUser struct {
	RemovedAt time.Time `json:"removedAt"`
	Groups    []string  `json:"groups"`
}

func (u Users) removedFile() string { return u.dir.Path("kcp", "removed-users.json") }

// Removal is the outcome of Remove.
type Removal struct {
	// Running is false if the instance is down. Its bindings have then not been looked at.
	Running bool
	// Deleted are the bindings that Add made, and Remaining are the others that name the user.
	Deleted, Remaining []Binding
	// Revoked describes each revocation, and Owned names the Clusters and Snapshots that the user still owns.
	Revoked, Owned []string
}

// Remove ends a user's tokens, revokes what they were issued, and deletes the bindings that Add made. It restarts kcp,
// because nothing else ends the watches that are open there. Calling it again for the same name finishes the rest.
func (u Users) Remove(ctx context.Context, name string) (Removal, error) {
	if name == adminUser || name == demoUser {
		return Removal{}, fmt.Errorf("slipway up needs the user %s, which cannot be removed", name)
	}
	running, err := IsRunning(ctx, u.dir)
	if err != nil {
		return Removal{}, err
	}
	lock, err := lockUsers(ctx, u.dir)
	if err != nil {
		return Removal{}, err
	}
	defer lock.Close()
	groups, err := u.recordRemoval(name)
	if err != nil {
		return Removal{}, err
	}
	records, err := u.removeTokens(ctx, name)
	if err != nil || !running {
		return Removal{}, err
	}

	removal := Removal{Running: true}
	root, err := u.connectAsAdmin(ctx, records)
	if err == nil {
		err = removal.revoke(ctx, root, revoke.Options{User: name, Groups: groups, KeepRoles: true})
	}
	if err == nil {
		err = removal.deleteGrants(ctx, root, name)
	}
	if err != nil {
		err = fmt.Errorf("the token is revoked, but run this again to end the user's other access: %w", err)
	}
	return removal, err
}

// recordRemoval returns the user's groups, which it keeps for a second call of Remove.
func (u Users) recordRemoval(name string) ([]string, error) {
	records, err := readUsers(tokenFile(u.dir))
	if err != nil {
		return nil, err
	}
	removed, err := state.ReadOrZero[removedUsers](u.removedFile())
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(records, named(name)) {
		if user, found := removed[name]; found {
			return user.Groups, nil
		}
		return nil, fmt.Errorf("there is no user %q: see slipway user list", name)
	}

	user := removedUser{RemovedAt: time.Now().UTC().Truncate(time.Second), Groups: []string{}}
	for _, r := range records {
		if named(name)(r) {
			user.Groups = append(user.Groups, r.groups()...)
		}
	}
	if removed == nil {
		removed = removedUsers{}
	}
	removed[name] = user
	return user.Groups, state.Write(u.removedFile(), &removed)
}

// removeTokens returns the records that remain.
func (u Users) removeTokens(ctx context.Context, name string) ([]record, error) {
	records, err := readUsers(tokenFile(u.dir))
	if err != nil || !slices.ContainsFunc(records, named(name)) {
		return records, err
	}
	// kcp stops first. However this ends, it then never accepts a token that the file no longer shows. The supervisor
	// starts it again when the lock is released.
	kcp, err := proclock.Preempt(ctx, u.dir.LockFile(state.RoleKCP), 0)
	if err != nil {
		return nil, err
	}
	defer kcp.Close()
	records = slices.DeleteFunc(records, named(name))
	return records, writeUsers(tokenFile(u.dir), records)
}

// revoke runs while the user still has their bindings, which say what they could read.
func (r *Removal) revoke(ctx context.Context, root *userclient.Workspace, options revoke.Options) error {
	workspaces, errs := revoke.BoundWorkspaces(ctx, root)
	for _, w := range workspaces {
		plan, err := revoke.NewPlan(ctx, w, options)
		if err != nil || (!plan.NamesUser && len(plan.BoundGroups) == 0) {
			errs = append(errs, err)
			continue
		}
		for _, cluster := range plan.Owned {
			r.Owned = append(r.Owned, fmt.Sprintf("%s: cluster/%s", w.Path, cluster.Name))
		}
		for _, snapshot := range plan.OwnedSnapshots {
			r.Owned = append(r.Owned, fmt.Sprintf("%s: snapshot/%s", w.Path, snapshot))
		}
		errs = append(errs, plan.Run(ctx, func(change string) {
			r.Revoked = append(r.Revoked, fmt.Sprintf("%s: %s", w.Path, change))
		}))
	}
	return errors.Join(errs...)
}

func (r *Removal) deleteGrants(ctx context.Context, root *userclient.Workspace, name string) error {
	bindings, err := findBindings(ctx, root, name)
	if err != nil {
		return err
	}
	for _, binding := range bindings {
		if !binding.isGrant {
			r.Remaining = append(r.Remaining, binding)
			continue
		}
		if err := binding.delete(ctx, root); err != nil {
			return err
		}
		r.Deleted = append(r.Deleted, binding)
	}
	return nil
}
