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
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"slipway.dev/slipway/pkg/internal/kube"
)

// universalType is kcp's plain workspace type.
var universalType = tenancyv1alpha1.WorkspaceTypeReference{Path: "root", Name: "universal"}

// EnsureWorkspace creates a workspace if it is missing, waits until it is ready, and returns a client for it.
func EnsureWorkspace(
	ctx context.Context, kcp *rest.Config, path logicalcluster.Path, kind tenancyv1alpha1.WorkspaceTypeReference,
) (dynamic.Interface, error) {
	client, err := kube.WorkspaceClient(kcp, path)
	if err != nil {
		return nil, err
	}
	// Ask the workspace itself first, because its admin may have no permission in the parent.
	self, err := kube.LogicalClusters.On(client).Get(ctx, corev1alpha1.LogicalClusterName)
	if err == nil && self.Status.Phase == corev1alpha1.LogicalClusterPhaseReady {
		return client, nil
	}
	parentPath, name := path.Split()
	mayBeMissing := apierrors.IsForbidden(err) || apierrors.IsNotFound(err)
	if err != nil && (parentPath.Empty() || !mayBeMissing) {
		return nil, fmt.Errorf("reach workspace %s of kcp: %w", path, err)
	}

	parent, err := kube.WorkspaceClient(kcp, parentPath)
	if err != nil {
		return nil, err
	}
	workspaces := kube.Workspaces.On(parent)
	// kcp rejects a new type, and a permission that was just granted, until its caches have them.
	backoff := wait.Backoff{Steps: 7, Duration: 50 * time.Millisecond, Factor: 2, Jitter: 0.1}
	err = retry.OnError(backoff, apierrors.IsForbidden, func() error {
		_, err := workspaces.Create(ctx, &tenancyv1alpha1.Workspace{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       tenancyv1alpha1.WorkspaceSpec{Type: kind},
		})
		return err
	})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, fmt.Errorf("create workspace %s, which needs %s to exist, and you to be its admin: %w",
			path, parentPath, err)
	}

	_, err = workspaces.WaitFor(ctx, name, func(w *tenancyv1alpha1.Workspace) (bool, error) {
		return w != nil && w.Status.Phase == corev1alpha1.LogicalClusterPhaseReady, nil
	})
	if err != nil {
		return nil, fmt.Errorf("wait for workspace %s: %w", path, err)
	}
	return client, nil
}
