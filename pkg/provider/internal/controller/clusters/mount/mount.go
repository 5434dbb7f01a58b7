// Package mount maintains the child workspace through which kubectl ws enters a cluster.
//
// kcp has two forms of a mount: spec.mount of the Workspace, and before v0.28 an annotation. Both are supported.
package mount

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/tenancy/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

const (
	// timeout is how long kcp has to take up a mount. kcp does not say whether its feature gate is on.
	timeout = 15 * time.Second
	// workspaceType is the WorkspaceType of config/kcp/mount-type.yaml.
	workspaceType = "slipway-mount"
	// urlAnnotation changes with status.URL, because kcp v0.26 reads that again only when the Workspace changes.
	urlAnnotation = "slipway.dev/url"
)

var mounting = conditions.New(v1alpha1.ReasonMounting, "kcp is making the child workspace")

// annotationForm is the annotation that is the older form of a mount. kcp writes the mount's status into it.
type annotationForm struct {
	Spec   kcpwatch.Mount `json:"spec"`
	Status struct {
		URL string `json:"url"`
	} `json:"status,omitzero"`
}

func children(s *scope.Scope) kube.Client[kcpwatch.Child] {
	return kcpwatch.Children.On(s.Workspace.Client)
}

// Reconcile makes the child workspace lead to s.Status.URL. It returns the state of the Mounted condition, unless its
// error carries that.
func Reconcile(ctx context.Context, s *scope.Scope) (mounted conditions.State, err error) {
	if !s.Cluster.Mounts() {
		return conditions.New(v1alpha1.ReasonDisabled, "spec.mount is false"), Delete(ctx, s)
	}
	if !s.Workspace.Accepts(kcpwatch.Children.Resource) {
		return mounted, reconcile.Stalled(v1alpha1.ReasonClaimNotAccepted,
			"this workspace's APIBinding does not accept the claim on workspaces: run kubectl slipway bind")
	}
	if s.Cluster.Status.URL != s.Status.URL {
		return mounting, nil // kcp reads the stored URL, and storing it requeues the Cluster
	}
	child := s.Workspace.CachedChild(s.Cluster.Name)
	if child == nil {
		if child, err = getOrCreate(ctx, s); err != nil {
			return mounted, err
		}
	}
	if child.DeletionTimestamp != nil {
		return mounted, reconcile.Waiting(v1alpha1.ReasonMounting, "an earlier workspace of this name is being deleted")
	}
	if !metav1.IsControlledBy(child, s.Cluster) {
		return mounted, conflict(s)
	}
	return reconcileChild(ctx, s, child)
}

func conflict(s *scope.Scope) error {
	return reconcile.Stalled(v1alpha1.ReasonWorkspaceConflict,
		"workspace %s exists and is not this Cluster's: delete it, or set spec.mount to false", s.Cluster.Name)
}

// getOrCreate returns the workspace of the Cluster's name, whoever created it.
func getOrCreate(ctx context.Context, s *scope.Scope) (*kcpwatch.Child, error) {
	child, err := create(ctx, s)
	if apierrors.IsAlreadyExists(err) {
		child, err = children(s).Get(ctx, s.Cluster.Name)
		if apierrors.IsNotFound(err) { // kcp has not labelled it for the claim, so no watch shows it
			return nil, errors.Join(conflict(s), reconcile.ErrRetry)
		}
	}
	if err == nil {
		return child, nil
	}
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("kcp does not serve workspaces here: %w", err)
	}
	failure := reconcile.Stalled(v1alpha1.ReasonWriteFailed,
		"create workspace %s: %v; set spec.mount to false to do without", s.Cluster.Name, err)
	if apierrors.IsInvalid(err) {
		return nil, failure
	}
	return nil, errors.Join(failure, reconcile.ErrRetry)
}

// create creates the child workspace. A dry run shows whether kcp supports spec.mount, or drops that field.
func create(ctx context.Context, s *scope.Scope) (*kcpwatch.Child, error) {
	child := &kcpwatch.Child{ObjectMeta: metav1.ObjectMeta{
		Name:            s.Cluster.Name,
		Annotations:     map[string]string{urlAnnotation: s.Status.URL},
		OwnerReferences: []metav1.OwnerReference{s.OwnerRef()},
	}}
	child.Spec.Mount = new(mountOf(s))
	dryRun, err := children(s).DryRun(ctx, child)
	if err != nil {
		return nil, err
	}
	if dryRun.Spec.Mount != nil {
		return children(s).Create(ctx, child)
	}
	// Slipway's build of kcp skips the logical cluster only if the annotation is there from the start.
	child.Spec.Mount, child.Annotations = nil, annotations(s)
	child.Spec.Type = &tenancyv1alpha1.WorkspaceTypeReference{Path: s.Host.KCP.ExportWorkspace(), Name: workspaceType}
	if created, err := children(s).Create(ctx, child); !apierrors.IsForbidden(err) {
		return created, err
	}
	// The parent allows only its own types. Such a mount works, although an unpatched kcp never calls it Ready.
	child.Spec.Type = nil
	return children(s).Create(ctx, child)
}

func mountOf(s *scope.Scope) kcpwatch.Mount {
	owner := s.OwnerRef()
	return kcpwatch.Mount{Ref: kcpwatch.MountRef{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name}}
}

func annotations(s *scope.Scope) map[string]string {
	mount, _ := json.Marshal(annotationForm{Spec: mountOf(s)}) //nolint:errchkjson // it holds only strings
	return map[string]string{
		tenancyv1alpha1.ExperimentalWorkspaceMountAnnotationKey: string(mount),
		urlAnnotation: s.Status.URL,
	}
}

// reconcileChild repairs the child workspace's annotations, and reports whether kcp has opened the mount.
func reconcileChild(ctx context.Context, s *scope.Scope, child *kcpwatch.Child) (conditions.State, error) {
	url, open := child.Spec.URL, child.Status.Phase == corev1alpha1.LogicalClusterPhaseReady
	var repair map[string]string
	if child.Annotations[urlAnnotation] != s.Status.URL {
		repair = map[string]string{urlAnnotation: s.Status.URL}
	}
	if child.Spec.Mount == nil {
		var mount annotationForm
		text := child.Annotations[tenancyv1alpha1.ExperimentalWorkspaceMountAnnotationKey]
		if err := json.Unmarshal([]byte(text), &mount); err != nil || mount.Spec != mountOf(s) {
			repair = annotations(s)
		}
		url = mount.Status.URL
		open = open || child.Status.Phase == corev1alpha1.LogicalClusterPhaseInitializing
	}
	if repair != nil {
		_, err := objects.Patch(ctx, children(s), child, objects.Metadata{Annotations: repair})
		return mounting, err
	}

	switch left := time.Until(child.CreationTimestamp.Add(timeout)); {
	case url == s.Status.URL && open:
		return conditions.New(v1alpha1.ReasonMounted, "the child workspace %s leads into the cluster", child.Name), nil
	case url == s.Status.URL && s.Status.Phase != v1alpha1.ClusterReady:
		return conditions.New(v1alpha1.ReasonWaitingForCluster, "kcp opens the mount when the cluster is Ready"), nil
	case url == "" && left <= 0:
		return conditions.New(v1alpha1.ReasonMountsOff, "kcp has not taken up the mount: "+
			"ask its operator for --feature-gates=WorkspaceMounts=true, or use status.URL"), nil
	case url == "":
		s.RequeueAfter(left)
	}
	return mounting, nil
}

// Delete deletes the child workspace, if there is one and it is this Cluster's.
func Delete(ctx context.Context, s *scope.Scope) error {
	child := s.Workspace.CachedChild(s.Cluster.Name)
	if child == nil || child.DeletionTimestamp != nil || !metav1.IsControlledBy(child, s.Cluster) ||
		!s.Workspace.Accepts(kube.Workspaces.Resource) {
		return nil
	}
	if err := children(s).Delete(ctx, child.Name, child.UID); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
