package up

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kcp-dev/kcp/sdk/apis/core"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/internal/ports"
	"slipway.dev/slipway/pkg/internal/client/userclient"
	"slipway.dev/slipway/pkg/internal/state"
)

// Users manages the users of an instance's kcp. None of its methods stops a cluster.
type Users struct {
	dir      state.Dir
	settings Settings
}

// User is a user of the token file.
type User struct {
	Name   string   `json:"name"`
	Groups []string `json:"groups,omitempty"`
}

// OpenUsers returns the users of the instance on a state folder, which need not be running.
func OpenUsers(dir state.Dir) (Users, error) {
	settings, err := ReadSettings(dir)
	if err == nil && settings.KCPPort == 0 {
		err = fmt.Errorf("slipway up has never run on %s: a kcp of your own has its own users", dir)
	}
	return Users{dir, settings}, err
}

// List returns a User for each token, sorted by name.
func (u Users) List() ([]User, error) {
	records, err := readUsers(tokenFile(u.dir))
	users := make([]User, len(records))
	for i, r := range records {
		users[i] = User{r[nameColumn], r.groups()}
	}
	slices.SortStableFunc(users, func(a, b User) int { return strings.Compare(a.Name, b.Name) })
	return users, err
}

// Add adds a validated user to the running instance, and returns once they can log in. It gives their kubeconfig to
// save, and returns the bindings that named them already. The token is added last, so a failure adds no login.
func (u Users) Add(ctx context.Context, user NewUser, save func(kubeconfig []byte) error) ([]Binding, error) {
	if running, err := IsRunning(ctx, u.dir); !running {
		return nil, errors.Join(err, fmt.Errorf("no instance runs on %s: run slipway up first", u.dir))
	}
	lock, err := lockUsers(ctx, u.dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	records, err := readUsers(tokenFile(u.dir))
	if err != nil {
		return nil, err
	}
	if err := u.checkNameIsFree(user, records); err != nil {
		return nil, err
	}

	root, err := u.connectAsAdmin(ctx, records)
	if err != nil {
		return nil, err
	}
	inherited, err := findBindings(ctx, root, user.Name)
	if err != nil {
		return nil, err
	}
	if err := grantRoles(ctx, root, user); err != nil {
		return nil, err
	}

	token := rand.Text()
	kubeconfig, err := u.settings.kubeconfig(user.Name+"@"+ports.Loopback(u.settings.KCPPort), user.Workspace, token)
	if err != nil {
		return nil, err
	}
	if err := save(kubeconfig); err != nil {
		return nil, err
	}
	if err := writeUsers(tokenFile(u.dir), append(records, user.record(token))); err != nil {
		return nil, err
	}
	return inherited, u.waitForLogin(ctx, user, token)
}

func (u Users) checkNameIsFree(user NewUser, records []record) error {
	if slices.ContainsFunc(records, named(user.Name)) {
		return fmt.Errorf("the user %q exists: give another name, or for a new token, remove the user first", user.Name)
	}
	removed, err := state.ReadOrZero[removedUsers](u.removedFile())
	if before, found := removed[user.Name]; found && !user.ReuseName {
		return fmt.Errorf("a user %q was removed on %s, and a new one would get their clusters and remaining roles: "+
			"give another name, or --reuse-name", user.Name, before.RemovedAt.Format(time.DateOnly))
	}
	return err
}

func named(name string) func(record) bool {
	return func(r record) bool { return r[nameColumn] == name }
}

// connectAsAdmin waits until kcp is ready, and returns its admin's client for root.
func (u Users) connectAsAdmin(ctx context.Context, records []record) (*userclient.Workspace, error) {
	i := slices.IndexFunc(records, named(adminUser))
	if i < 0 {
		return nil, fmt.Errorf("%s lacks the user admin: run slipway down, and then slipway up", tokenFile(u.dir))
	}
	config := u.settings.kcpConfig(core.RootCluster.Path(), records[i][tokenColumn])
	if err := waitForReadyz(ctx, config); err != nil {
		return nil, fmt.Errorf("wait for kcp: %w: see %s", err, u.dir.Path("logs", "kcp.log"))
	}
	return userclient.NewForConfig(config)
}

// waitForLogin waits until kcp accepts a new user's token, and its caches have their roles.
func (u Users) waitForLogin(ctx context.Context, user NewUser, token string) error {
	workspace, err := userclient.NewForConfig(u.settings.kcpConfig(user.Workspace, token))
	if err != nil {
		return err
	}
	timeout := poll(ctx, func() bool {
		_, err = workspace.WhoAmI(ctx)
		return len(user.Roles) == 0 || !apierrors.IsForbidden(err)
	})
	if timeout == nil && (err == nil || apierrors.IsForbidden(err)) {
		return nil
	}
	return fmt.Errorf("the user was added, but cannot log in (%w): run slipway down, and then slipway up", err)
}
