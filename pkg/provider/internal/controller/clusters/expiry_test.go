package clusters

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

func TestWhenATTLStarts(t *testing.T) {
	created := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	now := created.Add(5 * time.Hour)
	for name, c := range map[string]struct {
		generation int64
		ttl        time.Duration
		annotation string
		want       time.Time
	}{
		"as it was created, though the provider was down": {1, time.Hour, "", created},
		"shortened, with time left":                       {2, 6 * time.Hour, "", created},
		"shortened to less than its age":                  {2, time.Hour, "", now},
		"the same, on a later pass":                       {2, time.Hour, "1h0m0s from 2030-01-01T04:30:00Z", now.Add(-30 * time.Minute)},
		"run out since it was noted":                      {2, time.Hour, "1h0m0s from 2030-01-01T00:00:00Z", created},
		"extended after that":                             {3, 5*time.Hour + time.Minute, "1h0m0s from 2030-01-01T04:30:00Z", now.Add(-30 * time.Minute)},
		"shortened again":                                 {3, time.Minute, "1h0m0s from 2030-01-01T04:30:00Z", now},
		"with the annotation of an older object":          {2, time.Hour, "1h0m0s from 2020-01-01T00:00:00Z", now},
	} {
		t.Run(name, func(t *testing.T) {
			start, _ := ttlStart(&v1alpha1.Cluster{
				ObjectMeta: metav1.ObjectMeta{
					CreationTimestamp: metav1.NewTime(created), Generation: c.generation, Annotations: map[string]string{v1alpha1.TTLStartAnnotation: c.annotation},
				},
				Spec: v1alpha1.ClusterSpec{TTL: &metav1.Duration{Duration: c.ttl}},
			}, now)
			require.Equal(t, c.want, start)
		})
	}
}
