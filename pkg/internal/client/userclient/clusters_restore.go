package userclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
)

type restorePatch struct {
	Metadata struct {
		UID string `json:"uid"`
	} `json:"metadata"`
	Spec struct {
		Restore *v1alpha1.Restore `json:"restore"`
		Version string            `json:"version,omitempty"`
	} `json:"spec"`
}

// Restore has a cluster restored, and pinned to a version if that is given. It returns it as it then is.
func (w *Workspace) Restore(ctx context.Context, cluster *v1alpha1.Cluster, snapshot, version string) (*v1alpha1.Cluster, error) {
	var patch restorePatch
	patch.Metadata.UID, patch.Spec.Version = string(cluster.UID), version
	patch.Spec.Restore = &v1alpha1.Restore{Snapshot: snapshot, RequestedAt: time.Now().UTC().Format(time.RFC3339Nano)}
	return w.Clusters.Patch(ctx, cluster.Name, patch)
}

// AwaitRestored returns when a cluster has its snapshot's data. A restore that fails is called off, and
// spec.version is put back, so that neither happens later, when nobody expects it.
func (w *Workspace) AwaitRestored(ctx context.Context, cluster *v1alpha1.Cluster, versionBefore string, progress io.Writer) (*v1alpha1.Cluster, error) {
	steps, failed := w.newSteps(progress), false
	last, err := w.Clusters.Until(ctx, cluster.Name, func(c *v1alpha1.Cluster) (bool, error) {
		if deleted(cluster, c) {
			return false, ErrDeleted
		}
		restored := current(c, v1alpha1.ConditionRestored)
		switch {
		case c.Generation < cluster.Generation:
			return false, nil
		case c.Spec.Restore != cluster.Spec.Restore:
			return false, errors.New("somebody has changed its spec.restore")
		case restored == nil:
			return false, nil
		}
		failed = refusesSnapshot(restored.Reason) || restored.Reason == v1alpha1.ReasonHostError || restored.Reason == v1alpha1.ReasonUnknownVersion
		if failed {
			return false, errors.New(restored.Message)
		}
		steps.say(restored.Message)
		return restored.Status == metav1.ConditionTrue, nil
	})
	switch {
	case err == nil:
		return last, nil
	case failed:
		err = errors.Join(err, w.callOff(ctx, cluster, versionBefore))
	case ctx.Err() != nil:
		err = fmt.Errorf("%s; it goes on until spec.restore is removed", steps.last)
	}
	return nil, fmt.Errorf("cluster %s has not been restored: %w", cluster.Name, err)
}

func (w *Workspace) callOff(ctx context.Context, cluster *v1alpha1.Cluster, version string) error {
	var patch struct {
		Metadata struct {
			UID types.UID `json:"uid"`
		} `json:"metadata"`
		Spec struct {
			Restore *struct{} `json:"restore"`
			Version *string   `json:"version"`
		} `json:"spec"`
	}
	patch.Metadata.UID = cluster.UID
	if version != "" {
		patch.Spec.Version = &version
	}
	if _, err := w.Clusters.Patch(ctx, cluster.Name, patch); err != nil {
		return fmt.Errorf("it is tried again until spec.restore is removed: %w", err)
	}
	return nil
}
