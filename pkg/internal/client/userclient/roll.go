package userclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Roll has a cluster rolled, and returns it as it then is.
func (w *Workspace) Roll(ctx context.Context, name string) (*v1alpha1.Cluster, error) {
	var patch struct {
		Spec struct {
			RestartedAt string `json:"restartedAt"`
		} `json:"spec"`
	}
	patch.Spec.RestartedAt = time.Now().UTC().Format(time.RFC3339Nano)
	cluster, err := w.Clusters.Patch(ctx, name, patch)
	if err == nil && cluster.Spec.RestartedAt != patch.Spec.RestartedAt {
		err = errors.New("this installation has no rolls: ask the operator to upgrade it")
	}
	return cluster, err
}

// AwaitRolled returns when a cluster's spec has served on one slot, or will when the cluster next starts.
func (w *Workspace) AwaitRolled(ctx context.Context, cluster *v1alpha1.Cluster, progress io.Writer) (*v1alpha1.Cluster, error) {
	steps := w.newSteps(progress)
	rolled, err := w.Clusters.Until(ctx, cluster.Name, func(c *v1alpha1.Cluster) (bool, error) {
		if deleted(cluster, c) {
			return false, ErrDeleted
		}
		condition := current(c, v1alpha1.ConditionUpToDate)
		if condition == nil || c.Generation < cluster.Generation {
			return false, nil
		}
		switch condition.Reason {
		case v1alpha1.ReasonUpdating, v1alpha1.ReasonCurrent, v1alpha1.ReasonAtNextWake:
		default:
			return false, errors.New(condition.Message)
		}
		steps.say(condition.Message)
		return condition.Reason != v1alpha1.ReasonUpdating, nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("cluster %s has not rolled after %s: %s", cluster.Name, steps.elapsed(), steps.last)
	} else if err != nil {
		return nil, fmt.Errorf("cluster %s is not up to date: %w", cluster.Name, err)
	}
	return rolled, nil
}
