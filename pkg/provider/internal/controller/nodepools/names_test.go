package nodepools

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

// An undeleted cluster even has the same id.
func TestAMachineMeansNothingToALaterClusterOfTheSameName(t *testing.T) {
	b := newBench(t, 0, 2)
	b.Record.Owner.UID, b.Record.Nodes.Endpoint = "first", netip.MustParseAddrPort("203.0.113.7:7000")
	left := b.node()
	require.True(t, b.needsAwake())

	b.Cluster, b.Record.Owner.UID, b.pool.UID = &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{UID: "second"}}, "second", "another"
	b.Claim = func(string) *v1alpha1.NodeClaim { return nil }
	require.NoError(t, b.doomUnwanted(t.Context()))
	require.Equal(t, v1alpha1.ClaimDeleting, left.Phase) // and the driver cannot destroy it
	require.Nil(t, b.Remaining(b.Cluster))
	require.False(t, b.needsAwake())

	outdated := b.node()
	b.pool.zone = "b"
	b.newPlan().replace()
	require.Equal(t, v1alpha1.ClaimDraining, outdated.Phase)
}

func TestAMachineMeansNothingToALaterPoolOfTheSameName(t *testing.T) {
	b := newVolumeBench(t)
	b.addDisk()
	b.deleteClaim()
	b.pool.UID, b.pool.Annotations = "later", discard
	b.deletePool()
	require.Equal(t, v1alpha1.ClaimReady, b.settle())
	require.Zero(t, b.count(b.pool, exists))
	require.Equal(t, v1alpha1.ReasonDeleting, b.verdict(b.pool).Reason)
}
