package userclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

// secretsTimeout is how long WaitForReady waits for the secret store of a cluster that is already Ready.
const secretsTimeout = 20 * time.Second

// WaitForProvisioned returns a Cluster once the provider has reconciled its spec. It fails if the provider could not
// provision it.
func (c ClusterClient) WaitForProvisioned(ctx context.Context, name string) (*v1alpha1.Cluster, error) {
	cluster, err := c.WaitFor(ctx, name, func(latest *v1alpha1.Cluster) (bool, error) {
		if latest == nil {
			return false, c.NotFoundError(name)
		}
		ready := currentCondition(latest, v1alpha1.ConditionReady)
		if ready != nil && latest.Status.ID == "" {
			return false, fmt.Errorf("cluster %s has not been provisioned: %s", name, ready.Message)
		}
		return ready != nil, nil
	})
	if timedOut(err) {
		return nil, fmt.Errorf("wait for cluster %s: %w", name, errNoAnswer)
	}
	return cluster, err
}

// WaitForReady waits until a cluster is Ready, and its mount and secret store either work or have failed. It prints
// each step to out, and fails at once on a problem that only the user can fix.
func (c ClusterClient) WaitForReady(
	ctx context.Context, cluster *v1alpha1.Cluster, out io.Writer,
) (*v1alpha1.Cluster, error) {
	progress := c.workspace.newProgress(out)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	startSecretsTimer := sync.OnceFunc(func() {
		time.AfterFunc(secretsTimeout, func() { cancel(context.DeadlineExceeded) })
	})

	latest, err := c.waitFor(ctx, cluster, func(latest *v1alpha1.Cluster) (bool, error) {
		ready := currentCondition(latest, v1alpha1.ConditionReady)
		if ready == nil {
			return false, nil
		}
		if hasReason(ready, v1alpha1.ReasonLimitReached) {
			return false, &LimitError{latest, ready.Message}
		}
		if err := templateFailure(latest, ready); err != nil {
			return false, err
		}
		if isStalled(ready) {
			return false, errors.New(ready.Message)
		}

		progress.report(string(latest.Status.Phase)+": ", ready.Message)
		if !isTrue(ready) || hasReason(currentCondition(latest, v1alpha1.ConditionMounted), v1alpha1.ReasonMounting) {
			return false, nil
		}
		startSecretsTimer()
		return !hasReason(currentCondition(latest, v1alpha1.ConditionSecretsReady), v1alpha1.ReasonStarting), nil
	})
	if errors.Is(err, context.Canceled) && timedOut(context.Cause(ctx)) {
		err = context.DeadlineExceeded
	}

	switch {
	case err == nil, timedOut(err) && latest != nil && latest.Status.Phase == v1alpha1.ClusterReady:
		warnIfUnavailable(out, "kubeconfig", currentCondition(latest, v1alpha1.ConditionKubeconfigReady))
		warnIfUnavailable(out, "mount", currentCondition(latest, v1alpha1.ConditionMounted))
		warnIfUnavailable(out, "secret store", currentCondition(latest, v1alpha1.ConditionSecretsReady))
		return latest, nil
	case timedOut(err):
		return nil, fmt.Errorf("cluster %s is not Ready after %s: %s",
			cluster.Name, progress.elapsed(), progress.lastMessage)
	}
	return nil, fmt.Errorf("cluster %s cannot become Ready: %w", cluster.Name, err)
}

// isStalled reports whether a cluster's Ready condition stays false until the user acts.
func isStalled(ready *metav1.Condition) bool {
	return cannotLoadSnapshot(ready) || hasReason(ready,
		v1alpha1.ReasonUnknownVersion, v1alpha1.ReasonUnknownChannel,
		v1alpha1.ReasonDataMissing, v1alpha1.ReasonPoweredOff)
}

// cannotLoadSnapshot reports whether a condition says that loading a snapshot into the cluster has failed.
func cannotLoadSnapshot(condition *metav1.Condition) bool {
	return hasReason(condition,
		v1alpha1.ReasonNetworkingMismatch, v1alpha1.ReasonSnapshotDamaged, v1alpha1.ReasonWrongKey,
		v1alpha1.ReasonDiskFull, v1alpha1.ReasonStoreUnavailable, v1alpha1.ReasonVersionRefused,
		v1alpha1.ReasonSnapshotNotFound, v1alpha1.ReasonRestoreSkipped, v1alpha1.ReasonRestoreFailed,
		v1alpha1.ReasonLimitReached)
}

func warnIfUnavailable(out io.Writer, feature string, condition *metav1.Condition) {
	if condition != nil && !isTrue(condition) && condition.Reason != v1alpha1.ReasonDisabled {
		fmt.Fprintf(out, "warning: there is no %s yet: %s\n", feature, condition.Message)
	}
}

// admissionTimeout is short, because a cluster that is powered off can be created while the provider is down.
const admissionTimeout = 3 * time.Second

// CheckAdmitted waits briefly for the provider's first answer to a new Cluster. Its error is a *LimitError or a
// *TemplateError. If the cluster has to wait for another reason, it prints a warning to out.
func (c ClusterClient) CheckAdmitted(ctx context.Context, cluster *v1alpha1.Cluster, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, admissionTimeout)
	defer cancel()
	var ready *metav1.Condition
	// The Cluster exists whatever becomes of this wait.
	latest, _ := c.waitFor(ctx, cluster, func(latest *v1alpha1.Cluster) (bool, error) {
		ready = currentCondition(latest, v1alpha1.ConditionReady)
		return ready != nil, nil
	})
	switch failure := templateFailure(latest, ready); {
	case failure != nil:
		return failure
	case hasReason(ready, v1alpha1.ReasonLimitReached):
		return &LimitError{latest, ready.Message}
	case ready != nil && latest.Status.ID == "":
		fmt.Fprintf(out, "warning: cluster %s has not been provisioned yet: %s\n", cluster.Name, ready.Message)
	}
	return nil
}

// WaitForData waits until a clone or an undeleted cluster has its data. Use it for a cluster that is powered off,
// which never becomes Ready.
func (c ClusterClient) WaitForData(ctx context.Context, cluster *v1alpha1.Cluster) (*v1alpha1.Cluster, error) {
	progress := c.workspace.newProgress(io.Discard)
	latest, err := c.waitFor(ctx, cluster, func(latest *v1alpha1.Cluster) (bool, error) {
		ready := currentCondition(latest, v1alpha1.ConditionReady)
		if hasReason(ready, v1alpha1.ReasonLimitReached) {
			return false, &LimitError{latest, ready.Message}
		}
		if err := templateFailure(latest, ready); err != nil {
			return false, err
		}
		if cannotLoadSnapshot(ready) {
			return false, errors.New(ready.Message)
		}
		if ready != nil {
			progress.report("", ready.Message)
		}
		return latest.Status.ID != "", nil
	})
	if err != nil {
		return nil, fmt.Errorf("cluster %s does not have its data: %w", cluster.Name, progress.explainTimeout(err))
	}
	return latest, nil
}

// WaitForRoll waits until only one slot runs, with the cluster's current spec. If the cluster is not running, it
// returns once the spec is due to apply at the next start.
func (c ClusterClient) WaitForRoll(
	ctx context.Context, cluster *v1alpha1.Cluster, out io.Writer,
) (*v1alpha1.Cluster, error) {
	progress := c.workspace.newProgress(out)
	latest, err := c.waitFor(ctx, cluster, func(latest *v1alpha1.Cluster) (bool, error) {
		upToDate := currentCondition(latest, v1alpha1.ConditionUpToDate)
		if upToDate == nil || latest.Generation < cluster.Generation {
			return false, nil
		}
		if !hasReason(upToDate, v1alpha1.ReasonUpdating, v1alpha1.ReasonCurrent, v1alpha1.ReasonAtNextWake) {
			return false, errors.New(upToDate.Message)
		}
		progress.report("", upToDate.Message)
		return upToDate.Reason != v1alpha1.ReasonUpdating, nil
	})
	if timedOut(err) {
		return nil, fmt.Errorf("cluster %s has not rolled after %s: %s",
			cluster.Name, progress.elapsed(), progress.lastMessage)
	}
	if err != nil {
		return nil, fmt.Errorf("cluster %s is not up to date: %w", cluster.Name, err)
	}
	return latest, nil
}

// WaitForPower waits until a Cluster's status has a power state. With an error, it returns the last Cluster that it
// saw, if any.
func (c ClusterClient) WaitForPower(
	ctx context.Context, name string, power v1alpha1.PowerState, timeout time.Duration,
) (*v1alpha1.Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return c.WaitFor(ctx, name, func(latest *v1alpha1.Cluster) (bool, error) {
		if latest == nil {
			return false, c.NotFoundError(name)
		}
		return latest.Status.Power == power, nil
	})
}

// WaitForDeletion waits until a deleted Cluster is gone.
func (c ClusterClient) WaitForDeletion(ctx context.Context, cluster *v1alpha1.Cluster) error {
	latest, err := c.waitUntilGone(ctx, cluster)
	if !timedOut(err) || latest == nil {
		return err
	}

	// A deletion starts a new generation. These two reasons do not depend on the spec, so they hold for it too.
	ready := readyCondition(latest.Status.Conditions)
	isOutage := hasReason(ready, v1alpha1.ReasonHostLost, v1alpha1.ReasonDatastoreUnavailable)
	cause := "ask the operator whether the provider runs"
	if isOutage || currentCondition(latest, v1alpha1.ConditionReady) != nil {
		cause = ready.Message
	}
	return fmt.Errorf("cluster %s is still being deleted, and waits for %v: %s", cluster.Name, latest.Finalizers, cause)
}
