package userclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
)

// restoreFailedError is a failure that the provider has reported in the Restored condition.
type restoreFailedError struct{ error }

// Restore requests a restore from a snapshot, and returns the updated Cluster. If version is set, it also pins the
// cluster to that version.
func (c ClusterClient) Restore(
	ctx context.Context, cluster *v1alpha1.Cluster, snapshot, version string,
) (*v1alpha1.Cluster, error) {
	spec := patch{
		"restore": v1alpha1.Restore{Snapshot: snapshot, RequestedAt: time.Now().UTC().Format(time.RFC3339Nano)},
	}
	if version != "" {
		spec["version"] = version
	}
	return c.patchSpec(ctx, cluster, spec)
}

// WaitForRestore waits until a cluster has its snapshot's data. If the restore fails, WaitForRestore cancels it and
// resets spec.version to previousVersion, so that neither takes effect later, when nobody expects it.
func (c ClusterClient) WaitForRestore(
	ctx context.Context, cluster *v1alpha1.Cluster, previousVersion string, out io.Writer,
) (*v1alpha1.Cluster, error) {
	progress := c.workspace.newProgress(out)
	latest, err := c.waitFor(ctx, cluster, func(latest *v1alpha1.Cluster) (bool, error) {
		restored := currentCondition(latest, v1alpha1.ConditionRestored)
		switch {
		case latest.Generation < cluster.Generation:
			return false, nil
		case latest.Spec.Restore != cluster.Spec.Restore:
			return false, errors.New("somebody has changed its spec.restore")
		case restored == nil:
			return false, nil
		case cannotLoadSnapshot(restored), hasReason(restored, v1alpha1.ReasonHostError, v1alpha1.ReasonUnknownVersion):
			return false, restoreFailedError{errors.New(restored.Message)}
		}
		progress.report("", restored.Message)
		return isTrue(restored), nil
	})

	switch {
	case err == nil:
		return latest, nil
	case errors.As(err, &restoreFailedError{}):
		err = errors.Join(err, c.cancelRestore(ctx, cluster, previousVersion))
	case ctx.Err() != nil:
		err = fmt.Errorf("%s; the restore continues until spec.restore is removed", progress.lastMessage)
	}
	return nil, fmt.Errorf("cluster %s has not been restored: %w", cluster.Name, err)
}

func (c ClusterClient) cancelRestore(ctx context.Context, cluster *v1alpha1.Cluster, previousVersion string) error {
	spec := patch{"restore": nil, "version": nil}
	if previousVersion != "" {
		spec["version"] = previousVersion
	}
	if _, err := c.patchSpec(ctx, cluster, spec); err != nil {
		return fmt.Errorf("the restore is retried until spec.restore is removed: %w", err)
	}
	return nil
}

// WaitForClone waits until a clone has loaded its snapshot or has failed to, and reports whether it has the data.
func (c ClusterClient) WaitForClone(ctx context.Context, name string) bool {
	latest, _ := c.WaitFor(ctx, name, func(latest *v1alpha1.Cluster) (bool, error) { // a failed wait reports false
		if latest == nil {
			return true, nil
		}
		restored := currentCondition(latest, v1alpha1.ConditionRestored)
		return isTrue(restored) || cannotLoadSnapshot(restored), nil
	})
	return latest != nil && isTrue(currentCondition(latest, v1alpha1.ConditionRestored))
}
