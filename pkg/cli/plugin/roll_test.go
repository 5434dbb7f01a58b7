package plugin

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

func TestRollSaysRolledOnlyIfANewSlotServes(t *testing.T) {
	cluster := func(phase v1alpha1.ClusterPhase, upToDate string) *v1alpha1.Cluster {
		c := &v1alpha1.Cluster{}
		c.Status.Phase, c.Status.Power = phase, v1alpha1.Awake
		if upToDate == v1alpha1.ReasonAtNextWake {
			c.Status.Power = v1alpha1.Asleep
		}
		c.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionUpToDate, Reason: upToDate}}
		return c
	}
	serving := cluster(v1alpha1.ClusterReady, v1alpha1.ReasonCurrent)
	require.Equal(t, "rolled", rollVerb(serving, true))
	require.Equal(t, "asked to roll", rollVerb(serving, false))
	for _, waited := range []bool{true, false} {
		off := cluster(v1alpha1.ClusterOff, v1alpha1.ReasonAtNextWake)
		require.Regexp(t, "^not rolled.*off", rollVerb(off, waited))
		asleep := cluster(v1alpha1.ClusterReady, v1alpha1.ReasonAtNextWake)
		require.Regexp(t, "^not rolled.*asleep", rollVerb(asleep, waited))
	}
}
