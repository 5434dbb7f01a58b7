package conditions

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

func TestSummarize(t *testing.T) {
	const serving, current = v1alpha1.ReasonServing, v1alpha1.ReasonCurrent
	var all []metav1.Condition // it is reused, so each row also has to undo the one before
	for _, test := range []struct{ ready, upToDate, stalled, reconciling string }{
		{v1alpha1.ReasonStarting, v1alpha1.ReasonUpdating, "", v1alpha1.ReasonStarting},
		{v1alpha1.ReasonStarting, v1alpha1.ReasonUnknownVersion, v1alpha1.ReasonUnknownVersion, ""},
		{serving, v1alpha1.ReasonUpdating, "", v1alpha1.ReasonUpdating},
		{v1alpha1.ReasonDataMissing, v1alpha1.ReasonRollFailed, v1alpha1.ReasonDataMissing, ""},
		{v1alpha1.ReasonPoweredOff, v1alpha1.ReasonAtNextWake, "", ""},
		{serving, current, "", ""},
	} {
		obj := &metav1.ObjectMeta{}
		Set(&all, obj, v1alpha1.ConditionReady, State{Reason: test.ready}, serving)
		Set(&all, obj, v1alpha1.ConditionUpToDate, State{Reason: test.upToDate}, current)
		Set(&all, obj, v1alpha1.ConditionMounted, State{Reason: v1alpha1.ReasonClaimNotAccepted})
		Summarize(&all, obj, []string{v1alpha1.ConditionReady, v1alpha1.ConditionUpToDate})

		for conditionType, want := range map[string]string{
			v1alpha1.ConditionStalled: test.stalled, v1alpha1.ConditionReconciling: test.reconciling,
		} {
			got := meta.FindStatusCondition(all, conditionType)
			require.Equal(t, want == "", got == nil, "%s of %v", conditionType, test)
			if got != nil {
				require.Equal(t, want, got.Reason)
				require.Equal(t, metav1.ConditionTrue, got.Status)
			}
		}
	}
}

func TestTheManualListsTheStalledReasons(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/reference/status.md")
	require.NoError(t, err)
	require.Contains(t, strings.Join(strings.Fields(string(page)), " "), "`"+strings.Join(stalledReasons, "`, `")+"`.")
}
