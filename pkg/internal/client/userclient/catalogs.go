package userclient

import (
	"context"

	"slipway.dev/slipway/apis/v1alpha1"
)

// CatalogClient finds the workspace's one Catalog.
type CatalogClient struct{ kindClient[v1alpha1.Catalog] }

// WaitForDefault returns the workspace's Catalog. In a workspace that has only just been bound, it waits until the
// provider has created it.
func (c CatalogClient) WaitForDefault(ctx context.Context) (*v1alpha1.Catalog, error) {
	catalog, err := c.getOrWait(ctx, v1alpha1.CatalogName, func(latest *v1alpha1.Catalog) (bool, error) {
		return latest != nil, nil
	})
	if timedOut(err) {
		return nil, errNoAnswer
	}
	return catalog, err
}
