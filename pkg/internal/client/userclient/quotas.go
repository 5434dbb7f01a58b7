package userclient

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

// QuotaClient finds the workspace's one WorkspaceQuota.
type QuotaClient struct {
	kindClient[v1alpha1.WorkspaceQuota]
}

// WaitForDefault returns the workspace's WorkspaceQuota. In a workspace that has only just been bound, it waits until
// the provider has filled that in.
func (c QuotaClient) WaitForDefault(ctx context.Context) (*v1alpha1.WorkspaceQuota, error) {
	quota, err := c.getOrWait(ctx, v1alpha1.WorkspaceQuotaName, func(latest *v1alpha1.WorkspaceQuota) (bool, error) {
		return latest != nil && len(latest.Status.Limits) > 0, nil
	})
	if timedOut(err) {
		return nil, errNoAnswer
	}
	return quota, err
}

// LimitError means that a wait has ended because the object has the reason LimitReached.
type LimitError struct {
	// Object is the blocked object, as it was last seen.
	Object  metav1.Object
	Message string
}

func (e *LimitError) Error() string { return e.Message }

// Withdraw deletes a new object if err says that a limit blocks it, so that it does not take effect later, when nobody
// expects it. It returns that LimitError. It returns nil for any other error, and if the object stays.
func (c kindClient[T]) Withdraw(ctx context.Context, err error) *LimitError {
	refusal, ok := errors.AsType[*LimitError](err)
	if !ok {
		return nil
	}
	ctx, cancel := detachedContext(ctx)
	defer cancel()
	if c.Delete(ctx, refusal.Object.GetName(), refusal.Object.GetUID()) != nil {
		return nil
	}
	_, _ = c.waitUntilGone(ctx, refusal.Object) // this only frees the name for the next attempt
	return refusal
}
