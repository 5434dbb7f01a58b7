package vault

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/openbao/openbao/api/v2"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// usersRole is the token role with which Slipway creates the tokens of users.
	usersRole = "slipway-users"
	// TokenTTL is how long a token of a user or a cluster lasts.
	TokenTTL = 10 * time.Minute
)

// Workspace is the name of a logical cluster, which is a DNS label.
type Workspace string

// Mount returns the path of the workspace's engine.
func (w Workspace) Mount() string { return "slipway/" + string(w) }

func (w Workspace) policyName(write bool) string {
	if write {
		return "slipway-workspace-" + string(w) + "-write"
	}
	return "slipway-workspace-" + string(w) + "-read"
}

// policy returns the policy with which the front reads, or writes, the workspace's secrets, their copies and their
// sizes.
func (w Workspace) policy(write bool) policy {
	granted := []capabilitySet{readCapabilities}
	onRecords := []string{"read", "list"}
	if write {
		granted = []capabilitySet{writeCapabilities, destroyCapabilities}
		onRecords = []string{"create", "update", "delete"}
	}
	p := kvPolicy(w.Mount(), []string{"*"}, granted...)
	p.Path[w.copiesRoot()+"*"] = rule{onRecords}
	p.Path[w.usageRoot()+"*"] = rule{onRecords}
	return p
}

// Prepare creates what all workspaces share: the engines for Slipway's own records, and the users' token role.
func (c *Client) Prepare(ctx context.Context) error {
	return c.withOwnToken(ctx, func(client *api.Client) error {
		for mount, description := range map[string]string{
			copiesMount: "Slipway's copies of deleted versions, for backups",
			usageMount:  "Slipway's records of the sizes of secrets, for limits",
		} {
			engine := &api.MountInput{Type: "kv", Description: description}
			if err := IgnoreAlreadyMounted(client.Sys().MountWithContext(ctx, mount, engine)); err != nil {
				return err
			}
		}
		_, err := Write(ctx, client, "auth/token/roles/"+usersRole, params{
			"allowed_policies_glob":   "slipway-workspace-*",
			"token_no_default_policy": true,
			"token_type":              "batch",
			"orphan":                  true,
			"renewable":               false,
		})
		return err
	})
}

// EnsureWorkspace creates a workspace's engine and policies, and waits until the engine serves. An existing engine
// keeps its secrets.
func (c *Client) EnsureWorkspace(ctx context.Context, w Workspace) error {
	return c.withOwnToken(ctx, func(client *api.Client) error {
		engine := &api.MountInput{
			Type:        "kv",
			Description: "a Slipway workspace",
			Options:     map[string]string{"version": "2"},
		}
		if err := IgnoreAlreadyMounted(client.Sys().MountWithContext(ctx, w.Mount(), engine)); err != nil {
			return err
		}
		for _, write := range []bool{false, true} {
			if err := w.policy(write).put(ctx, client, w.policyName(write)); err != nil {
				return err
			}
		}

		// A new engine answers 400 for a moment, while it "upgrades" its empty storage.
		isServing := func(ctx context.Context) (bool, error) {
			_, err := client.Logical().ReadWithContext(ctx, w.Mount()+"/config")
			if StatusCode(err) == http.StatusBadRequest {
				return false, nil
			}
			return true, err
		}
		return wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, requestTimeout, true, isServing)
	})
}

// HasWorkspace reports whether a workspace has an engine.
func (c *Client) HasWorkspace(ctx context.Context, w Workspace) (exists bool, err error) {
	err = c.withOwnToken(ctx, func(client *api.Client) error {
		config, err := client.Logical().ReadWithContext(ctx, w.Mount()+"/config")
		exists = config != nil && len(config.Data) > 0
		return err
	})
	return exists, err
}

// DestroyWorkspace removes a workspace's secrets, logins and policies from the server. It removes the workspace's
// record last, so that an interrupted call can be repeated.
func (c *Client) DestroyWorkspace(ctx context.Context, dir state.Dir, record *state.Workspace) error {
	for id := range record.Logins {
		if err := c.RemoveLogin(ctx, id); err != nil {
			return err
		}
	}
	w := Workspace(record.LogicalCluster)
	engine := c.Engine(w)
	if err := errors.Join(engine.deleteAllCopies(ctx), engine.deleteUsage(ctx)); err != nil {
		return err
	}

	err := c.withOwnToken(ctx, func(client *api.Client) error {
		for _, write := range []bool{false, true} {
			if err := client.Sys().DeletePolicyWithContext(ctx, w.policyName(write)); err != nil {
				return err
			}
		}
		return client.Sys().UnmountWithContext(ctx, w.Mount())
	})
	if err != nil {
		return err
	}
	return dir.Workspaces().Remove(record.LogicalCluster)
}

// UserToken creates a token that can only read, or only write, in one workspace's engine.
func (c *Client) UserToken(ctx context.Context, w Workspace, write bool) (token string, err error) {
	err = c.withOwnToken(ctx, func(client *api.Client) error {
		token, err = tokenFrom(client.Auth().Token().CreateWithRoleWithContext(ctx, &api.TokenCreateRequest{
			Policies:        []string{w.policyName(write)},
			NoDefaultPolicy: true,
			TTL:             TokenTTL.String(),
			Renewable:       new(false),
		}, usersRole))
		return err
	})
	return token, err
}
