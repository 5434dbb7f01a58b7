package keeperupgrade

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestABusyKeeperIsNotShutDown(t *testing.T) {
	for name, c := range map[string]struct {
		status keeperlink.Status
		want   bool
	}{
		"ready":         {keeperlink.Status{State: keeperlink.Ready}, true},
		"failed":        {keeperlink.Status{State: keeperlink.Failed}, true},
		"a stuck start": {keeperlink.Status{State: keeperlink.Starting, Message: "k3s exited"}, true},
		"no answer":     {keeperlink.Status{}, false},
		"starting":      {keeperlink.Status{State: keeperlink.Starting}, false},
		"waking":        {keeperlink.Status{State: keeperlink.Waking}, false},
		"rolling":       {keeperlink.Status{State: keeperlink.Ready, Roll: "any"}, false},
	} {
		assert.Equal(t, c.want, canShutDown(c.status), name)
	}
}

func TestTheProviderAndTheFrontMustRunThisBinary(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	var out strings.Builder
	u := &Upgrader{Dir: dir, Concurrency: 1, Timeout: time.Minute, Out: &out}
	for _, role := range []state.Role{state.RoleProvider, state.RoleFront} {
		require.ErrorContains(t, u.Run(t.Context()), "no "+string(role)+" runs")
		lock, err := dir.AcquireRole(role)
		require.NoError(t, err)
		t.Cleanup(func() { lock.Close() })
	}

	require.NoError(t, dir.Create(&state.Cluster{ID: state.NewID()}, &state.Keys{})) // it has no keeper
	require.NoError(t, u.Run(t.Context()))
	require.Equal(t, "Every keeper runs this binary.\n", out.String())
}
