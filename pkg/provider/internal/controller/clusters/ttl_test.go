package clusters

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func TestWhenATTLStarts(t *testing.T) {
	created := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	now, restarted := created.Add(5*time.Hour), created.Add(4*time.Hour+30*time.Minute)
	const noted = "1h0m0s from 2030-01-01T04:30:00Z"
	for name, test := range map[string]struct {
		generation int64
		ttl        time.Duration
		annotation string
		want       time.Time
	}{
		"as it was created, though the provider was down": {1, time.Hour, "", created},
		"shortened, with time left":                       {2, 6 * time.Hour, "", created},
		"shortened to less than its age":                  {2, time.Hour, "", now},
		"the same, reconciled again":                      {2, time.Hour, noted, restarted},
		"run out since it was noted":                      {2, time.Hour, "1h0m0s from 2030-01-01T00:00:00Z", created},
		"extended after that":                             {3, 5*time.Hour + time.Minute, noted, restarted},
		"shortened again":                                 {3, time.Minute, noted, now},
		"with the annotation of an older object":          {2, time.Hour, "1h0m0s from 2020-01-01T00:00:00Z", now},
	} {
		t.Run(name, func(t *testing.T) {
			start, _ := ttlStart(&v1alpha1.Cluster{
				ObjectMeta: metav1.ObjectMeta{
					CreationTimestamp: metav1.NewTime(created), Generation: test.generation,
					Annotations: map[string]string{v1alpha1.TTLStartAnnotation: test.annotation},
				},
				Spec: v1alpha1.ClusterSpec{TTL: duration(test.ttl)},
			}, now)
			require.Equal(t, test.want, start)
		})
	}
}

func TestATTLThatRanOutWhileTheProviderWasDownIsApplied(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("dev", v1alpha1.ClusterSpec{TTL: duration(time.Minute)})
		e.create("pending", v1alpha1.ClusterSpec{TTL: duration(time.Minute), Version: "v9.9.9"})
		h.stop()
		kcptest.Advance(time.Minute)
		h.start()
		require.Nil(e, e.get("dev"))
		require.Nil(e, e.get("pending"))
	})
}

func TestAChangeOfTheTTLNeverDeletesAtOnce(t *testing.T) {
	run(t, func(e *env) {
		e.startHost(options{})
		e.create("dev", v1alpha1.ClusterSpec{})
		kcptest.Advance(time.Minute)
		expires := time.Now().Add(30 * time.Second)
		e.edit("dev", func(c *v1alpha1.Cluster) { c.Spec.TTL = duration(30 * time.Second) })
		require.WithinDuration(e, expires, e.get("dev").Status.ExpiresAt.Time, time.Second)
		require.Contains(e, e.event(eventTTLRestarted).Message, expires.UTC().Format(time.RFC3339))
		kcptest.Advance(30 * time.Second)
		require.Nil(e, e.get("dev"))
	})
}
