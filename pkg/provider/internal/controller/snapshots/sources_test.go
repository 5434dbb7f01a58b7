package snapshots

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestASnapshotThatRecordsNoAccessTakesItsSources(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		c, source := e.controller, state.NewID()
		add := func(of state.ID, spec *v1alpha1.ClusterSpec) *state.Snapshot {
			record := &state.Snapshot{
				ID: state.NewID(), Owner: state.Owner{LogicalCluster: "team"}, ClusterName: "dev", Stored: true,
				Contents: state.Contents{Cluster: of, Taken: time.Now()}, Spec: spec,
			}
			require.NoError(t, c.Data.Records.Add(record))
			return record
		}
		narrow := v1alpha1.Secrets{Paths: []string{"app"}}
		e.createClusterObject("dev", v1alpha1.ClusterSpec{Secrets: narrow})
		settle()
		record := add(source, nil)
		require.Equal(t, narrow.Paths, c.Sources.AccessOf(record).Secrets.Paths, "the source still exists")

		remove(t, e.clusters, "dev")
		e.createClusterObject("dev", v1alpha1.ClusterSpec{})
		add(state.NewID(), &v1alpha1.ClusterSpec{})
		settle()
		require.Nil(t, c.Sources.AccessOf(record), "those are other clusters of the name")

		kept := add(source, &v1alpha1.ClusterSpec{Secrets: narrow})
		require.Equal(t, narrow, c.Sources.AccessOf(record).Secrets)

		require.NoError(t, c.Sources.BackfillAccess("team", source, &v1alpha1.Access{Secrets: narrow}))
		require.NoError(t, c.Data.Records.Remove(kept.ID))
		require.Equal(t, narrow, c.Sources.AccessOf(c.Data.Records.Get(record.ID)).Secrets)
	})
}
