package lifecycle

import (
	"context"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/activity"
)

// idleDetector decides when a session's cluster is idle, and so may sleep.
type idleDetector struct {
	activity *activity.Tracker
	router   *router
	wake     *wakePlanner

	// autoSince is when the cluster was first steady while spec.power was Auto, or zero. Idle time counts from then at
	// the earliest. A later roll does not reset it.
	autoSince time.Time
}

// update tells the activity tracker whether the cluster could sleep. A cluster is steady if it has booted, is healthy,
// and is not rolling.
func (d *idleDetector) update(cluster *state.Cluster, steady bool) {
	switch {
	case cluster.Power != v1alpha1.PowerAuto:
		d.autoSince = time.Time{}
	case cluster.IsSpare():
		d.autoSince = keeperlink.SpareIdleSince
	case d.autoSince.Equal(keeperlink.SpareIdleSince), // the spare has just been claimed
		d.autoSince.IsZero() && steady:
		d.autoSince = time.Now()
	}
	if !steady {
		d.disable()
		return
	}
	d.activity.SetSleepableSince(d.autoSince)
}

// reset makes idle time count from the next update.
func (d *idleDetector) reset() {
	d.autoSince = time.Time{}
	d.disable()
}

// disable keeps the cluster from being idle until the next update.
func (d *idleDetector) disable() { d.activity.SetSleepableSince(time.Time{}) }

// timer fires at the earliest time at which the cluster can have been idle for timeout. Zero means no timeout.
func (d *idleDetector) timer(timeout time.Duration) <-chan time.Time {
	if timeout == 0 {
		return nil
	}
	if since := d.activity.IdleSince(); !since.IsZero() {
		timeout -= time.Since(since)
	}
	return time.After(timeout)
}

// confirm reports whether the cluster has been idle for the duration, and can sleep now. If no client has used the
// cluster, confirm plans its next wake. It counts a node, a due CronJob or the scaler as a new use.
func (d *idleDetector) confirm(ctx context.Context, duration time.Duration) bool {
	if !isAtLeastAgo(d.activity.IdleSince(), duration) {
		return false
	}
	user, err := d.findImplicitUser(ctx)
	if err != nil {
		slog.Warn("list nodes, CronJobs and pods before sleep", "error", err)
		d.autoSince = time.Time{} // this restarts the idle timeout
		return false
	}
	if user != "" {
		d.activity.Touch(user)
	}
	return isAtLeastAgo(d.activity.IdleSince(), duration)
}

// findImplicitUser names what needs the cluster although it has sent no request: a node, a CronJob that is due, or
// the scaler. It returns "" if nothing does.
func (d *idleDetector) findImplicitUser(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, checkInterval)
	defer cancel()
	client := d.router.client.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("nodes"))
	nodes, err := client.List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return "", err
	}
	if len(nodes.Items) > 0 {
		return "system:node:" + nodes.Items[0].Name, nil
	}

	switch dueCronJob, err := d.wake.plan(ctx); {
	case err != nil:
		return "", err
	case dueCronJob != "":
		return "the CronJob " + dueCronJob, nil
	case d.wake.isScalerSyncing():
		return keeperlink.ScalerUser, nil
	}
	return "", nil
}

// isAtLeastAgo reports whether d or more has passed since t. It is false for the zero time.
func isAtLeastAgo(t time.Time, d time.Duration) bool { return !t.IsZero() && time.Since(t) >= d }
