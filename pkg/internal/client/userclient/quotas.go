package userclient

import (
	"context"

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
