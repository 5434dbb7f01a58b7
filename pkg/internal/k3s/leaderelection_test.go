package k3s

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNoLeaderHasADeadlineThatAFreezeCouldMiss(t *testing.T) {
	args, env := leaderElection(false)
	for _, component := range []string{"controller-manager", "scheduler", "cloud-controller-manager"} {
		require.Contains(t, args, "--kube-"+component+"-arg=leader-elect-renew-deadline=87600h0m0s")
	}
	require.Contains(t, env, "CATTLE_ELECTION_RENEW_DEADLINE=87600h0m0s")
}
