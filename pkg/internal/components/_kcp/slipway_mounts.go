// This file is Slipway's, and is compiled into kcp's pkg/reconciler/tenancy/workspace. An edit in Slipway's
// pkg/internal/components/kcp.go calls it.

package workspace

import (
	"context"
	"net/url"

	"github.com/kcp-dev/logicalcluster/v3"

	"github.com/kcp-dev/kcp/sdk/apis/core"
	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/tenancy/v1alpha1"
)

// needsNoLogicalCluster reports whether a workspace was a mount before kcp began to schedule it. Every request for such
// a workspace goes to the mount's URL, so nothing would use a logical cluster.
//
// The answer never changes once spec.URL is set, which only kcp can do. So a tenant who removes the annotation gains no
// logical cluster in the name of the mount's creator, and one who adds it later leaves none behind.
func needsNoLogicalCluster(ws *tenancyv1alpha1.Workspace) bool {
	if ws.Spec.Cluster != "" {
		return false
	}
	_, isMount := ws.Annotations[tenancyv1alpha1.ExperimentalWorkspaceMountAnnotationKey]
	_, schedulingBegan := ws.Annotations[workspaceClusterAnnotationKey]
	return ws.Spec.URL != "" || (isMount && !schedulingBegan)
}

// mountReconciler takes a workspace that needs no logical cluster straight to Ready. It adds no finalizer.
type mountReconciler struct{ controller *Controller }

// reconcile stops after each change, because kcp cannot commit a spec and a status together.
func (r mountReconciler) reconcile(_ context.Context, ws *tenancyv1alpha1.Workspace) (reconcileStatus, error) {
	switch {
	case ws.Spec.URL == "":
		var err error
		ws.Spec.URL, err = r.externalURL(ws)
		return reconcileStatusStopAndRequeue, err
	case ws.Status.Phase != corev1alpha1.LogicalClusterPhaseReady:
		ws.Status.Phase = corev1alpha1.LogicalClusterPhaseReady
		return reconcileStatusStopAndRequeue, nil
	}
	return reconcileStatusContinue, nil
}

// externalURL returns the address of a workspace on its parent's shard. "kubectl ws tree" fails without it.
func (r mountReconciler) externalURL(ws *tenancyv1alpha1.Workspace) (string, error) {
	shard, err := r.controller.globalShardLister.Cluster(core.RootCluster).Get(r.controller.shardName)
	if err != nil {
		return "", err
	}
	parentName := logicalcluster.From(ws)
	parent, err := r.controller.logicalClusterLister.Cluster(parentName).Get(corev1alpha1.LogicalClusterName)
	if err != nil {
		return "", err
	}
	parentPath := logicalcluster.NewPath(parent.Annotations[core.LogicalClusterPathAnnotationKey])
	if parentPath.Empty() {
		parentPath = parentName.Path()
	}
	return url.JoinPath(shard.Spec.ExternalURL, parentPath.Join(ws.Name).RequestPath())
}
