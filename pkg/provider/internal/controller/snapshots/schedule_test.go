package snapshots

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

const (
	interval      = 10 * time.Second
	everyInterval = "@every 10s"
)

func (e *env) setSchedule(schedule string, keep int32) {
	kcptest.Edit(e.t, e.clusters, "dev", func(c *v1alpha1.Cluster) {
		c.Spec.Snapshots = v1alpha1.SnapshotSchedule{Schedule: schedule, Keep: keep}
	})
	settle()
}

func (e *env) requireSchedule(reason, message string) {
	e.t.Helper()
	condition := e.controller.Scheduler.Condition(e.dev())
	require.Equal(e.t, reason, condition.Reason, condition.Message)
	require.Contains(e.t, condition.Message, message)
}

func TestAnInvalidScheduleIsReported(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.createCluster()
		for schedule, message := range map[string]string{
			"61 * * * *": "above maximum", "@every 1s": "at least 10s", "0 0 30 2 *": "never comes",
		} {
			e.setSchedule(schedule, 1)
			e.requireSchedule(v1alpha1.ReasonInvalidSchedule, message)
		}
		require.Empty(t, names(t, e.snapshots))

		newer := e.dev()
		newer.Generation++
		require.Zero(t, e.controller.Scheduler.Condition(newer), "the condition is of an earlier spec")
	})
}

func TestAScheduledSnapshotIsTakenOnlyWhenDueAndChanged(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		cluster := e.createCluster()
		e.setSchedule(everyInterval, 5)
		e.requireSchedule(v1alpha1.ReasonScheduled, "")
		require.Equal(t, []string{"dev-20000101-000002"}, names(t, e.snapshots), "the first is due at once")

		e.writeData(cluster)
		e.restart()
		require.Len(t, names(t, e.snapshots), 1, "a restart makes none due")
		kcptest.Advance(interval)
		require.Len(t, names(t, e.snapshots), 2)
		kcptest.Advance(3 * interval)
		require.Len(t, names(t, e.snapshots), 2, "the cluster has not changed")
	})
}

func TestKeepDeletesOnlyTheOldestScheduledSnapshotsThatNoClusterAwaits(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		cluster := e.createCluster()
		e.createSnapshot("by-hand")
		e.setSchedule(everyInterval, 2)
		scheduled := names(t, e.snapshots)[1:]
		e.createClusterObject("clone", v1alpha1.ClusterSpec{From: v1alpha1.Source{Snapshot: scheduled[0]}})
		for range 3 {
			e.writeData(cluster)
			kcptest.Advance(interval)
			scheduled = append(scheduled, slices.Max(names(t, e.snapshots)))
		}
		require.Equal(t, []string{"by-hand", scheduled[0], scheduled[2], scheduled[3]}, names(t, e.snapshots))

		kcptest.Edit(t, e.clusters, "clone", func(c *v1alpha1.Cluster) {
			restored := conditions.New(v1alpha1.ReasonRestored, "done")
			conditions.Set(&c.Status.Conditions, c, v1alpha1.ConditionRestored, restored)
		}, "status")
		kcptest.Advance(interval)
		require.Equal(t, []string{"by-hand", scheduled[2], scheduled[3]}, names(t, e.snapshots))
		require.Len(t, e.records(), 3)
	})
}

func TestALowerKeepMakesRoomAtALimit(t *testing.T) {
	run(t, func(_ *testing.T, e *env) {
		e.limitSnapshots(2)
		cluster := e.createCluster()
		e.setSchedule(everyInterval, 5)
		for range 2 {
			e.writeData(cluster)
			kcptest.Advance(interval)
		}
		e.requireSchedule(v1alpha1.ReasonSnapshotFailed, "maxSnapshots")
		e.setSchedule(everyInterval, 1)
		kcptest.Advance(retryTime)
		e.requireSchedule(v1alpha1.ReasonScheduled, "")
	})
}

func TestScheduledSnapshotsDoNotPileUpWhileTheStoreIsDown(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		cluster := e.createCluster()
		e.setSchedule(everyInterval, 1)
		first := names(t, e.snapshots)[0]
		putBack := hide(t, e.settings.Store)
		for range 3 {
			e.writeData(cluster)
			kcptest.Advance(interval)
		}
		require.Len(t, names(t, e.snapshots), 2, "the stored Snapshot stays until another is stored")
		e.requireSchedule(v1alpha1.ReasonSnapshotFailed, "is not Ready: the store")

		putBack()
		kcptest.Advance(retryTime)
		require.Len(t, names(t, e.snapshots), 1)
		require.Nil(t, e.snapshot(first))
		e.requireSchedule(v1alpha1.ReasonScheduled, "")
	})
}

func TestAScheduleReportsThatKCPRefusesItsSnapshot(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.createCluster()
		e.kcp.Intercept(func(r kcptest.Request) error {
			if r.Resource == "snapshots" && r.Verb == "create" {
				return errors.New("over quota")
			}
			return nil
		})
		e.setSchedule("@daily", 1)
		e.requireSchedule(v1alpha1.ReasonSnapshotFailed, "kcp refuses the Snapshot")

		e.kcp.Intercept(nil)
		kcptest.Advance(retryTime)
		require.Len(t, names(t, e.snapshots), 1)
		e.requireSchedule(v1alpha1.ReasonScheduled, "")
	})
}

func TestAnUpgradeWaitsForAFreshSnapshotButOnlyRetakesItOnce(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		cluster := e.createCluster()
		reason := func() string {
			defer settle()
			err := e.controller.Scheduler.BeforeUpgrade(t.Context(), e.workspace(), e.dev(), cluster.ID, "v1.36")
			require.Equal(t, err == nil, reconcile.StateOf(err).Reason == "")
			return reconcile.StateOf(err).Reason
		}
		putBack := hide(t, e.settings.Store)
		require.Equal(t, v1alpha1.ReasonUpdating, reason())
		require.Equal(t, v1alpha1.ReasonSnapshotFailed, reason())
		putBack()
		kcptest.Advance(retryTime)
		require.Empty(t, reason())

		kcptest.Advance(5 * time.Minute)
		require.Equal(t, v1alpha1.ReasonUpdating, reason())
		kcptest.Advance(5 * time.Minute)
		require.Empty(t, reason())
		require.Len(t, names(t, e.snapshots), 2)
	})
}
