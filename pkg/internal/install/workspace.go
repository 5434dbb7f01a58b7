package install

import (
	"context"
	"fmt"
	"time"

	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/tenancy/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"slipway.dev/slipway/pkg/internal/kube"
)

// Universal is kcp's plain workspace type.
var Universal = tenancyv1alpha1.WorkspaceTypeReference{Path: "root", Name: "universal"}

// EnsureWorkspace makes a workspace if it is missing, and returns when it can be used.
func EnsureWorkspace(ctx context.Context, kcp *rest.Config, path logicalcluster.Path, kind tenancyv1alpha1.WorkspaceTypeReference) error {
	inside, err := kube.WorkspaceClient(kcp, path)
	if err != nil {
		return err
	}
	// Asked first, since a workspace's admin may have no right in its parent.
	self, err := kube.LogicalClusters.On(inside).Get(ctx, corev1alpha1.LogicalClusterName)
	if err == nil && self.Status.Phase == corev1alpha1.LogicalClusterPhaseReady {
		return nil
	}
	parentPath, name := path.Split()
	if err != nil && (parentPath.Empty() || (!apierrors.IsForbidden(err) && !apierrors.IsNotFound(err))) {
		return fmt.Errorf("reach workspace %s of kcp: %w", path, err)
	}
	parent, err := kube.WorkspaceClient(kcp, parentPath)
	if err != nil {
		return err
	}
	workspaces := kube.Workspaces.On(parent)
	// kcp refuses a new type, and a right just granted, until its caches have them.
	patience := retry.DefaultBackoff
	patience.Steps, patience.Factor, patience.Duration = 7, 2, 50*time.Millisecond
	err = retry.OnError(patience, apierrors.IsForbidden, func() error {
		_, err := workspaces.Create(ctx, &tenancyv1alpha1.Workspace{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: tenancyv1alpha1.WorkspaceSpec{Type: kind}})
		return err
	})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create workspace %s, which needs %s to exist, and you to be its admin: %w", path, parentPath, err)
	}
	if _, err := workspaces.Until(ctx, name, func(w *tenancyv1alpha1.Workspace) (bool, error) {
		return w != nil && w.Status.Phase == corev1alpha1.LogicalClusterPhaseReady, nil
	}); err != nil {
		return fmt.Errorf("wait for workspace %s: %w", path, err)
	}
	return nil
}
