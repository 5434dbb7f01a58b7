package vaults

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

// createLogin creates a cluster with secrets, and waits for its login.
func (e *env) createLogin() *state.Cluster {
	cluster := e.createCluster(e.host, state.Secrets{Enabled: true, Paths: []string{"app"}})
	before := e.changes.Load()
	require.Equal(e.t, v1alpha1.ReasonStarting, e.loginReason(cluster))
	require.Greater(e.t, e.changes.Load(), before, "the cluster would never be checked again")
	require.Empty(e.t, e.loginReason(cluster))
	return cluster
}

func TestALoginFollowsItsClustersRecord(t *testing.T) {
	run(t, func(t *testing.T, e *env, _ ...*host) {
		require.Empty(t, e.loginReason(e.createCluster(e.host, state.Secrets{})))
		cluster := e.createLogin()
		login := vault.Login{Workspace: "team", Cluster: cluster.ID, Paths: []string{"app"}}
		require.Equal(t, map[state.ID]vault.Login{cluster.ID: login}, e.server.snapshot().logins)
		grant, _ := e.controller.Grant(cluster)
		require.Equal(t, login.Digest("first"), grant)

		e.controller.WorkspaceChanged("team")
		settle()
		require.Equal(t, 1, e.server.snapshot().calls["EnsureLogin"], "a correct login is not written again")

		cluster.Secrets.Write = true
		require.NoError(t, e.Dir.Cluster(cluster.ID).Save(cluster))
		require.Equal(t, v1alpha1.ReasonStarting, e.loginReason(cluster))
		require.True(t, e.server.snapshot().logins[cluster.ID].Write)
	})
}

func TestALoginIsRemovedOnlyWhenItsClusterNoLongerNeedsIt(t *testing.T) {
	edit := func(change func(*state.Cluster)) func(state.Dir, *state.Cluster) error {
		return func(dir state.Dir, cluster *state.Cluster) error {
			change(cluster)
			return dir.Cluster(cluster.ID).Save(cluster)
		}
	}
	for name, test := range map[string]struct {
		act  func(state.Dir, *state.Cluster) error
		kept bool
	}{
		"secrets are switched off": {act: edit(func(c *state.Cluster) { c.Secrets.Enabled = false })},
		"it is being deleted":      {act: edit(func(c *state.Cluster) { c.Lifecycle = state.Deleting })},
		"it is gone":               {act: func(dir state.Dir, c *state.Cluster) error { return dir.Remove(c.ID) }},
		"it is moving":             {kept: true, act: edit(func(c *state.Cluster) { c.Lifecycle = state.Moving })},
		"its record is damaged": {kept: true, act: func(dir state.Dir, c *state.Cluster) error {
			return os.WriteFile(dir.Cluster(c.ID).File("cluster.json"), []byte("{"), 0o600)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, e *env, _ ...*host) {
				cluster := e.createLogin()
				e.restart(func() { require.NoError(t, test.act(e.Dir, cluster)) })
				_, listed := e.controller.Grant(cluster)
				require.Equal(t, test.kept, listed)
				require.Equal(t, test.kept, len(e.server.snapshot().logins) == 1)
			})
		})
	}
}

func TestALoginIsListedBeforeItIsWrittenAndIsRetried(t *testing.T) {
	run(t, func(t *testing.T, e *env, _ ...*host) {
		e.server.fail("EnsureLogin")
		cluster := e.createCluster(e.host, state.Secrets{Enabled: true})
		e.loginReason(cluster)
		require.Equal(t, v1alpha1.ReasonHostError, e.loginReason(cluster))
		require.Equal(t, map[state.ID]string{cluster.ID: ""}, e.record(t).Logins, "half a login would never be removed")

		e.server.fail()
		kcptest.Advance(retryTime)
		require.Empty(t, e.loginReason(cluster))
		e.requireReady(v1alpha1.ReasonServing)
	})
}

func TestRetireRevokesAClustersTokensAtOnceOrWhenTheServerIsBack(t *testing.T) {
	run(t, func(t *testing.T, e *env, _ ...*host) {
		first, second := e.createLogin(), e.createLogin()
		require.NoError(t, e.Dir.Remove(first.ID))
		e.controller.RevokeTokens(t.Context(), first)
		settle()
		require.Equal(t, []state.ID{first.ID}, e.server.snapshot().revoked)

		e.server.fail("Health")
		require.NoError(t, e.Dir.Remove(second.ID))
		e.controller.RevokeTokens(t.Context(), second)
		settle()
		require.Len(t, e.server.snapshot().logins, 1)
		e.server.fail()
		require.Empty(t, e.server.snapshot().logins)
	})
}

func TestAServerThatComesBackIsSetUpAgain(t *testing.T) {
	for name, id := range map[string]string{"on an older copy of its storage": "first", "on new storage": "second"} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, e *env, _ ...*host) {
				cluster := e.createLogin()
				before, _ := e.controller.Grant(cluster)
				e.server.fail("Health")
				e.requireReady(v1alpha1.ReasonVaultUnavailable)
				require.Equal(t, v1alpha1.ReasonVaultUnavailable, e.loginReason(cluster))
				require.Error(t, e.controller.CheckServer())

				e.server.change(func() {
					e.server.id = id
					clear(e.server.engines)
					clear(e.server.logins)
				})
				e.server.fail()
				e.requireReady(v1alpha1.ReasonServing)
				require.NoError(t, e.controller.CheckServer())
				require.Equal(t, 2, e.server.snapshot().calls["Prepare"])
				require.Len(t, e.server.snapshot().engines, 1)
				require.Len(t, e.server.snapshot().logins, 1)
				after, _ := e.controller.Grant(cluster)
				require.Equal(t, id == "first", before == after)
			})
		})
	}
}

func TestAServerThatRefusesToRenewTheTokenIsUnavailable(t *testing.T) {
	run(t, func(_ *testing.T, e *env, _ ...*host) {
		e.server.fail("Renew")
		e.requireReady(v1alpha1.ReasonServing)
		kcptest.Advance(time.Minute)
		e.requireReady(v1alpha1.ReasonVaultUnavailable)
	})
}
