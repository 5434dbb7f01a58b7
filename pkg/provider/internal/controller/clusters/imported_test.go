package clusters

import (
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestAnImportedSnapshotIsNoWayAroundAPolicysChannels(t *testing.T) {
	for version, reason := range map[string]string{
		oldPatch: v1alpha1.ReasonServing, nextMinor: v1alpha1.ReasonPolicyLimit,
	} {
		t.Run(version, func(t *testing.T) {
			run(t, func(e *env) {
				h := withSnapshot(e, v1alpha1.ClusterSpec{Version: version})
				records, err := h.dir.Snapshots().List()
				require.NoError(e, err)
				records[0].ClusterName = "" // as in the record of an import
				require.NoError(e, state.Write(h.dir.Snapshots().RecordFile(records[0].ID), records[0]))
				h.restart()

				e.policy("stable", v1alpha1.PolicySpec{Channels: []string{v1alpha1.DefaultChannel}})
				e.create("clone", v1alpha1.ClusterSpec{From: v1alpha1.Source{Snapshot: "golden"}})
				e.expectReady("clone", reason)
			})
		})
	}
}
