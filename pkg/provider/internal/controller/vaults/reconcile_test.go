package vaults

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func TestABoundWorkspaceGetsAVaultAndAnEngine(t *testing.T) {
	run(t, func(t *testing.T, e *env, _ ...*host) {
		e.requireReady(v1alpha1.ReasonServing)
		object := e.vault()
		require.Equal(t, []string{v1alpha1.VaultFinalizer}, object.Finalizers)
		require.Equal(t, "https://front"+v1alpha1.VaultURLPath("team"), object.Status.URL)
		require.Equal(t, "authority", object.Status.URLCertificateAuthority)
		require.Contains(t, e.server.snapshot().engines, vault.Workspace("team"))
		require.EqualValues(t, kcptest.Get(t, e.bindings, "slipway").UID, e.record(t).Binding.UID)

		e.restart(func() {})
		require.Equal(t, object, e.vault(), "a restart changes nothing")
	})
}

func TestDeletingTheVaultObjectDeletesNoSecret(t *testing.T) {
	run(t, func(t *testing.T, e *env, _ ...*host) {
		e.putSecret("db")
		first := e.vault().UID
		e.deleteVault()
		require.NotEqual(t, first, e.vault().UID)
		e.requireReady(v1alpha1.ReasonServing)
		require.False(t, e.record(t).Released, "a later loss of the binding would destroy the secrets")
		require.Equal(t, []string{"db"}, e.server.snapshot().engines["team"])
	})
}

func TestAVaultThatAnotherFinalizerHoldsIsNotReleased(t *testing.T) {
	run(t, func(t *testing.T, e *env, _ ...*host) {
		kcptest.Edit(t, e.vaults, v1alpha1.VaultName, func(v *v1alpha1.Vault) { v.Finalizers = []string{"x.io/x"} })
		settle()
		e.deleteVault()
		require.Equal(t, []string{"x.io/x", v1alpha1.VaultFinalizer}, e.vault().Finalizers)
		require.False(t, e.record(t).Released)
	})
}

func TestUnbindingKeepsALastSnapshotAndThenDestroysTheEngine(t *testing.T) {
	for name, test := range map[string]struct {
		secrets []string
		// failing is a method of the server that fails at first.
		failing string
	}{
		"with secrets":          {secrets: []string{"db"}},
		"empty":                 {},
		"the server is down":    {secrets: []string{"db"}, failing: "Health"},
		"the snapshot fails":    {secrets: []string{"db"}, failing: "Export"},
		"the destruction fails": {secrets: []string{"db"}, failing: "Destroy"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, e *env, _ ...*host) {
				e.server.change(func() { e.server.engines["team"] = test.secrets })
				if test.failing != "" {
					e.server.fail(test.failing)
				}
				e.unbind()
				if test.failing != "" {
					require.Equal(t, test.secrets, e.server.snapshot().engines["team"])
					require.True(t, e.record(t).Unbound)
					e.server.fail()
					kcptest.Advance(retryTime)
				}
				require.Empty(t, e.server.snapshot().engines)
				require.Nil(t, e.record(t))
				require.Equal(t, test.secrets, e.lastSnapshots())
			})
		})
	}
}

func TestANewBindingDoesNotGetTheSecretsThatWereReleased(t *testing.T) {
	run(t, func(t *testing.T, e *env, _ ...*host) {
		e.putSecret("db")
		e.server.fail("Health")
		e.unbind()
		e.rebind()
		e.server.fail()
		e.requireReady(v1alpha1.ReasonServing)
		require.Equal(t, map[vault.Workspace][]string{"team": nil}, e.server.snapshot().engines)
		require.Equal(t, []string{"db"}, e.lastSnapshots())
	})
}

func TestSecretsWhoseBindingWasLostWaitForTheNextBinding(t *testing.T) {
	run(t, func(t *testing.T, e *env, _ ...*host) {
		e.putSecret("db")
		e.loginReason(e.createCluster(e.host, state.Secrets{Enabled: true}))
		e.restart(func() {
			e.loseWorkspace()
			e.kcp.Intercept(func(r kcptest.Request) error {
				if r.Resource == "apibindings" && r.Verb == "get" {
					return errors.New("kcp is down")
				}
				return nil
			})
		})
		require.False(t, e.record(t).Unbound, "the cache alone proves nothing")
		require.Len(t, e.server.snapshot().logins, 1)

		e.kcp.Intercept(nil)
		kcptest.Advance(retryTime)
		require.True(t, e.record(t).Orphaned())
		require.Empty(t, e.server.snapshot().logins, "no cluster reaches them meanwhile")

		e.rebind()
		e.requireReady(v1alpha1.ReasonServing)
		require.False(t, e.record(t).Unbound)
		require.Equal(t, []string{"db"}, e.server.snapshot().engines["team"])
	})
}

func TestABackupIsLoadedBeforeAnyClusterGetsALogin(t *testing.T) {
	run(t, func(t *testing.T, e *env, _ ...*host) {
		cluster := e.createCluster(e.host, state.Secrets{Enabled: true})
		backup := e.Dir.Workspaces().RestoreFile("team")
		e.restart(func() {
			require.NoError(t, os.WriteFile(backup, []byte("db api"), 0o600))
			e.server.fail("Import")
		})
		e.requireReady(v1alpha1.ReasonHostError)
		require.Equal(t, v1alpha1.ReasonHostError, e.loginReason(cluster))
		kcptest.Advance(retryTime)
		require.Empty(t, e.server.snapshot().logins)
		require.FileExists(t, backup)

		e.server.fail()
		kcptest.Advance(retryTime)
		e.requireReady(v1alpha1.ReasonServing)
		require.Equal(t, []string{"db", "api"}, e.server.snapshot().engines["team"])
		require.NoFileExists(t, backup)
		e.loginReason(cluster)
		require.Empty(t, e.loginReason(cluster))
	})
}

func TestAnUnreadableRecordIsReportedAndLeftAlone(t *testing.T) {
	run(t, func(t *testing.T, e *env, _ ...*host) {
		e.putSecret("db")
		path := e.Dir.Path("workspaces", "team.json")
		e.restart(func() { require.NoError(t, os.WriteFile(path, []byte("{"), 0o600)) })
		e.requireReady(v1alpha1.ReasonHostError)
		require.Equal(t, []string{"db"}, e.server.snapshot().engines["team"])
	})
}

var twoHosts = []kcptest.HostOptions{{Name: "a", MultiHost: true}, {Name: "b", MultiHost: true}}

func TestEachHostKeepsItsOwnLoginsAndOneDestroysTheEngine(t *testing.T) {
	run(t, func(t *testing.T, e *env, others ...*host) {
		other := others[0]
		e.putSecret("db")
		cluster := e.createCluster(other, state.Secrets{Enabled: true})
		other.loginReason(cluster)
		require.Empty(t, other.loginReason(cluster))
		require.Empty(t, e.record(t).Logins)

		e.unbind()
		kcptest.Advance(retryTime)
		require.Equal(t, 1, e.server.snapshot().calls["Destroy"])
		require.Empty(t, e.server.snapshot().logins)
		require.Nil(t, e.record(t))
		require.Nil(t, other.record(t))
	}, twoHosts...)
}

func TestAReturningHostDoesNotDestroyTheEngineOfANewBinding(t *testing.T) {
	run(t, func(t *testing.T, e *env, _ ...*host) {
		e.server.fail("Destroy")
		e.unbind()
		require.True(t, e.record(t).Released)
		e.restart(func() {
			e.server.fail()
			kcptest.Advance(time.Minute)
			e.rebind()
			e.requireReady(v1alpha1.ReasonServing)
			e.putSecret("new")
		})
		kcptest.Advance(retryTime)
		require.Equal(t, []string{"new"}, e.server.snapshot().engines["team"])
		require.EqualValues(t, kcptest.Get(t, e.bindings, "slipway").UID, e.record(t).Binding.UID)
		require.False(t, e.record(t).Released)
	}, twoHosts...)
}
