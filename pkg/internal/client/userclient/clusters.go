package userclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

// secretsPatience is how long after Ready a new cluster's secret store is waited for.
const secretsPatience = 20 * time.Second

// AwaitReady returns when a cluster is Ready, and its mount and its secrets work or cannot. It writes a line to
// progress for each step, and gives up at once on what only the user can mend.
func (w *Workspace) AwaitReady(ctx context.Context, cluster *v1alpha1.Cluster, progress io.Writer) (*v1alpha1.Cluster, error) {
	steps := w.newSteps(progress)
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	bePatient := sync.OnceFunc(func() { time.AfterFunc(secretsPatience, func() { stop(context.DeadlineExceeded) }) })
	ready, err := w.Clusters.Until(ctx, cluster.Name, func(c *v1alpha1.Cluster) (bool, error) {
		if deleted(cluster, c) {
			return false, ErrDeleted
		}
		condition := current(c, v1alpha1.ConditionReady)
		if condition == nil {
			return false, nil
		}
		switch condition.Reason {
		case v1alpha1.ReasonUnknownVersion, v1alpha1.ReasonUnknownChannel, v1alpha1.ReasonDataMissing, v1alpha1.ReasonPoweredOff:
			return false, errors.New(condition.Message)
		}
		if refusesSnapshot(condition.Reason) {
			return false, errors.New(condition.Message)
		}
		steps.sayWith(string(c.Status.Phase)+": ", condition.Message)
		if mount := current(c, v1alpha1.ConditionMounted); condition.Status != metav1.ConditionTrue || (mount != nil && mount.Reason == v1alpha1.ReasonMounting) {
			return false, nil
		}
		bePatient()
		secrets := current(c, v1alpha1.ConditionSecretsReady)
		return secrets == nil || secrets.Reason != v1alpha1.ReasonStarting, nil
	})
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		err = context.DeadlineExceeded
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded) && ready != nil && ready.Status.Phase == v1alpha1.ClusterReady:
	case errors.Is(err, context.DeadlineExceeded):
		return nil, fmt.Errorf("cluster %s is not Ready after %s: %s", cluster.Name, steps.elapsed(), steps.last)
	case err != nil:
		return nil, fmt.Errorf("cluster %s cannot become Ready: %w", cluster.Name, err)
	}
	for _, part := range []struct{ condition, name string }{
		{v1alpha1.ConditionKubeconfigReady, "kubeconfig"}, {v1alpha1.ConditionMounted, "mount"}, {v1alpha1.ConditionSecretsReady, "secret store"},
	} {
		if c := current(ready, part.condition); c != nil && c.Status != metav1.ConditionTrue && c.Reason != v1alpha1.ReasonDisabled {
			fmt.Fprintf(progress, "warning: there is no %s yet: %s\n", part.name, c.Message)
		}
	}
	return ready, nil
}

// AwaitData returns when a clone, or an undeleted cluster, has its data. It is for one that is switched off, and so never
// becomes Ready.
func (w *Workspace) AwaitData(ctx context.Context, cluster *v1alpha1.Cluster) (*v1alpha1.Cluster, error) {
	why := noAnswer
	loaded, err := w.Clusters.Until(ctx, cluster.Name, func(c *v1alpha1.Cluster) (bool, error) {
		if deleted(cluster, c) {
			return false, ErrDeleted
		}
		if ready := current(c, v1alpha1.ConditionReady); ready != nil {
			why = ready.Message
			if refusesSnapshot(ready.Reason) {
				return false, errors.New(why)
			}
		}
		return c.Status.ID != "", nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New(why)
	}
	if err != nil {
		return nil, fmt.Errorf("cluster %s does not have its data: %w", cluster.Name, err)
	}
	return loaded, nil
}

// AwaitGone returns when a deleted Cluster has gone.
func (w *Workspace) AwaitGone(ctx context.Context, cluster *v1alpha1.Cluster) error {
	last, err := w.Clusters.Until(ctx, cluster.Name, func(c *v1alpha1.Cluster) (bool, error) { return c == nil || c.UID != cluster.UID, nil })
	if !errors.Is(err, context.DeadlineExceeded) || last == nil {
		return err
	}
	why := "ask the operator whether the provider runs"
	if ready := current(last, v1alpha1.ConditionReady); ready != nil {
		why = ready.Message
	}
	// These do not depend on the spec, so they count even from before the deletion, which began a generation.
	if ready := meta.FindStatusCondition(last.Status.Conditions, v1alpha1.ConditionReady); ready != nil &&
		(ready.Reason == v1alpha1.ReasonHostLost || ready.Reason == v1alpha1.ReasonDatastoreUnavailable) {
		why = ready.Message
	}
	return fmt.Errorf("cluster %s is still being deleted, and waits for %v: %s", cluster.Name, last.Finalizers, why)
}
