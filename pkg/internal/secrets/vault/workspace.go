package vault

import (
	"context"
	"net/http"
	"time"

	"github.com/openbao/openbao/api/v2"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/state"
)

const (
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

// policy returns the one under which the front reads, or changes, the workspace's secrets.
func (w Workspace) policy(write bool) policy {
	granted, onCopies := []rights{toRead}, []string{"read", "list"}
	if write {
		granted, onCopies = []rights{toWrite, toDestroy}, []string{"create", "update", "delete"}
	}
	p := kvPolicy(w.Mount(), []string{"*"}, granted...)
	p.Path[w.copiesFolder()+"*"] = rule{onCopies}
	return p
}

// Prepare makes what all workspaces share.
func (c *Client) Prepare(ctx context.Context) error {
	return c.asSlipway(ctx, func(client *api.Client) error {
		copies := &api.MountInput{Type: "kv", Description: "Slipway's copies of deleted versions, for backups"}
		if err := UnlessMounted(client.Sys().MountWithContext(ctx, copiesMount, copies)); err != nil {
			return err
		}
		_, err := Write(ctx, client, "auth/token/roles/"+usersRole, struct {
			Policies        string `json:"allowed_policies_glob"`
			NoDefaultPolicy bool   `json:"token_no_default_policy"`
			Type            string `json:"token_type"`
			Orphan          bool   `json:"orphan"`
			Renewable       bool   `json:"renewable"`
		}{Policies: "slipway-workspace-*", NoDefaultPolicy: true, Type: "batch", Orphan: true})
		return err
	})
}

// EnsureWorkspace returns when a workspace's engine serves. It keeps what that holds.
func (c *Client) EnsureWorkspace(ctx context.Context, w Workspace) error {
	return c.asSlipway(ctx, func(client *api.Client) error {
		engine := &api.MountInput{Type: "kv", Description: "a Slipway workspace", Options: map[string]string{"version": "2"}}
		if err := UnlessMounted(client.Sys().MountWithContext(ctx, w.Mount(), engine)); err != nil {
			return err
		}
		for _, write := range []bool{false, true} {
			if err := w.policy(write).put(ctx, client, w.policyName(write)); err != nil {
				return err
			}
		}
		// A new engine refuses requests for a moment, while it "upgrades" its empty storage.
		return wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, requestTimeout, true, func(ctx context.Context) (bool, error) {
			if _, err := client.Logical().ReadWithContext(ctx, w.Mount()+"/config"); Status(err) != http.StatusBadRequest {
				return true, err
			}
			return false, nil
		})
	})
}

// HasWorkspace reports whether a workspace has an engine.
func (c *Client) HasWorkspace(ctx context.Context, w Workspace) (there bool, err error) {
	err = c.asSlipway(ctx, func(client *api.Client) error {
		config, err := client.Logical().ReadWithContext(ctx, w.Mount()+"/config")
		there = config != nil && len(config.Data) > 0
		return err
	})
	return there, err
}

// Destroy removes a workspace's secrets, all else that it has in the server, and last its record.
func (c *Client) Destroy(ctx context.Context, dir state.Dir, record *state.Workspace) error {
	for id := range record.Logins {
		if err := c.RemoveLogin(ctx, id); err != nil {
			return err
		}
	}
	if err := c.removeWorkspace(ctx, Workspace(record.LogicalCluster)); err != nil {
		return err
	}
	return dir.Workspaces().Remove(record.LogicalCluster)
}

func (c *Client) removeWorkspace(ctx context.Context, w Workspace) error {
	if err := c.Engine(w).dropAllCopies(ctx); err != nil {
		return err
	}
	return c.asSlipway(ctx, func(client *api.Client) error {
		for _, write := range []bool{false, true} {
			if err := client.Sys().DeletePolicyWithContext(ctx, w.policyName(write)); err != nil {
				return err
			}
		}
		return client.Sys().UnmountWithContext(ctx, w.Mount())
	})
}

// UserToken returns a token that can only read, or only write, in one workspace's engine.
func (c *Client) UserToken(ctx context.Context, w Workspace, write bool) (token string, err error) {
	err = c.asSlipway(ctx, func(client *api.Client) error {
		answer, err := client.Auth().Token().CreateWithRoleWithContext(ctx, &api.TokenCreateRequest{
			Policies: []string{w.policyName(write)}, NoDefaultPolicy: true, TTL: TokenTTL.String(), Renewable: new(false),
		}, usersRole)
		if token, _ = answer.TokenID(); token == "" {
			return orNoToken(err)
		}
		return nil
	})
	return token, err
}
