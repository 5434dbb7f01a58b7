package restore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
)

func TestWhichSnapshotARequestMeans(t *testing.T) {
	deadline := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	created := func(uid types.UID, offset time.Duration) *v1alpha1.Snapshot {
		return &v1alpha1.Snapshot{
			ObjectMeta: metav1.ObjectMeta{UID: uid, CreationTimestamp: metav1.NewTime(deadline.Add(offset))},
		}
	}
	for name, c := range map[string]struct {
		bound  types.UID
		object *v1alpha1.Snapshot
		want   bool
	}{
		"none":                             {"", nil, false},
		"one that was created in time":     {"", created("a", -time.Second), true},
		"one that got the name days later": {"", created("a", 48*time.Hour), false},
		"the one that it is bound to":      {"a", created("a", -time.Second), true},
		"another of that name":             {"a", created("b", -time.Second), false},
	} {
		require.Equal(
			t,
			c.want,
			snapshotRef{uid: c.bound, deadline: deadline}.matches(c.object, deadline.Add(72*time.Hour)),
			name,
		)
	}
}
