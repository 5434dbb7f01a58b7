package revoke

import (
	"context"
	"fmt"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/pkg/internal/client/userclient"
	"slipway.dev/slipway/pkg/internal/kube"
)

// BoundWorkspaces returns the bound workspaces in and under top, and an error for each that could not be searched.
func BoundWorkspaces(ctx context.Context, top *userclient.Workspace) (bound []*userclient.Workspace, errs []error) {
	results, err := userclient.ListRecursive(ctx, top, kube.Catalogs, "") // each bound workspace has one
	if err != nil {
		return nil, []error{err}
	}
	for _, result := range results {
		switch {
		case result.Err != nil:
			errs = append(errs, result.Err)
		case result.Forbidden > 0:
			errs = append(errs, fmt.Errorf("%s or its children were left out: you are not its admin", result.Path))
		}
		if len(result.Objects) == 0 {
			continue
		}
		// By now the path could lead to a mount. The name of the logical cluster cannot.
		each, err := top.At(logicalcluster.From(result.Objects[0]).Path())
		if err != nil {
			return nil, []error{err}
		}
		each.Path = result.Path
		bound = append(bound, each)
	}
	return bound, errs
}
