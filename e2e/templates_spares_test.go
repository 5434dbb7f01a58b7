//go:build e2e

package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestPreparedSpares(t *testing.T) {
	parallel(t, 110*time.Second)
	host := stack.StartStandalone(t, shared, "--max-spares=1")
	w := host.Workspace(t)
	w.Secret("put", "db", "a=1").Run(t)
	w.Apply(t, templateYAML("app", stack.ManifestsSpec(t, "app",
		objectYAML("ConfigMap", "installed"), stack.ExternalSecretYAML("db", "db", "1h"))))

	// claim makes the demand with two clusters that it does not wait for, and then creates a cluster from the spare.
	claim := func(t *testing.T, name, flag string) stack.Cluster {
		t.Helper()
		for range 2 {
			w.Plugin("create", "job", flag, "--mount=false", "--wait=false").Run(t)
			w.Wait(t, "condition=KubeconfigReady", "cluster", "job")
			w.Plugin("delete", "--purge", "job").Run(t)
		}
		spares := host.WaitForPreparedSpare(t, w)
		assert.Empty(t, host.Status(t).PIDs("eso", spares[0]))
		c := w.Create(t, name, flag, "--mount=false")
		require.Equal(t, spares[0], c.ID())
		assert.Equal(t, 1, bootCount(t, host.Instance, c.ID()))
		return c
	}

	t.Log("a template's spare has the content, and gets its secrets once it is claimed")
	first := claim(t, "first", "--template=app")
	requireConfigMap(t, first.Login, "installed")
	assert.Equal(t, []string{"default/app 1 deployed"}, helmReleases(t, first))
	waitForSecretValue(t, first, "db", "a", "1")

	t.Log("a Snapshot's spare has the data, and keys of its own")
	first.Apply(t, secretYAML("own", "password", "hunter2"))
	w.Plugin("snapshot", "first", "seed").Run(t)
	host.RestartProvider(t) // it forgets the template's demand
	host.WaitForSpares(t, 0, 0)
	second := claim(t, "second", "--from-snapshot=seed")
	w.WaitForReason(t, "second", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)
	assert.Equal(t, "hunter2", secretData(t, second.Login, "own", "password"))
	requireUnauthorized(t, withCertificateOf(t, second, first))
	requireUnauthorized(t, second.WithToken(t, newToken(t, first.Login, "default")))

	t.Log("the next spare goes with its Snapshot")
	next := host.WaitForPreparedSpare(t, w)[0]
	w.Kubectl("delete", "snapshot", "seed").Run(t)
	host.WaitForSpares(t, 0, 0)
	requireNothingLeft(t, host.Instance, next)
}
