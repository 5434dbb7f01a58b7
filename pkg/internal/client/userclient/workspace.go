// Package userclient is the clientset that the kubectl plugin and slipwaytest use, with the rights of a workspace user.
//
// A Workspace has one client for each kind. Each adds that kind's operations and waits to the generic kube.Client.
package userclient

import (
	"context"
	"fmt"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/kube"
)

// Workspace is the clientset for the kcp workspace that a user's kubeconfig points to.
type Workspace struct {
	Path    logicalcluster.Path
	Config  *rest.Config
	Dynamic dynamic.Interface

	Catalogs        CatalogClient
	Clusters        ClusterClient
	Credentials     CredentialClient
	DeletedClusters DeletedClusterClient
	JoinTokens      JoinTokenClient
	NodePools       NodePoolClient
	Quotas          QuotaClient
	Snapshots       SnapshotClient
	Vaults          VaultClient

	// startTime is shared by all progress lines, so that a command with several waits shows one clock.
	startTime time.Time
}

// kindClient is the base of each kind's client, which reaches the other kinds through workspace.
type kindClient[T any] struct {
	kube.Client[T]
	workspace *Workspace
}

func newKindClient[T any](w *Workspace, kind kube.Kind[T]) kindClient[T] {
	return kindClient[T]{kind.On(w.Dynamic), w}
}

// NewForConfig returns the clientset for the workspace in config.Host. It sends no request.
func NewForConfig(config *rest.Config) (*Workspace, error) {
	_, path := kube.SplitHost(config.Host)
	if path.Empty() {
		return nil, fmt.Errorf("%s is not a kcp workspace: use your kcp kubeconfig, not a cluster's", config.Host)
	}

	config = rest.CopyConfig(config)
	config.QPS = -1
	// kcp warns about its own conversions between API versions, which a user cannot fix.
	config.WarningHandler = rest.NoWarnings{}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}

	w := &Workspace{Path: path, Config: config, Dynamic: client, startTime: time.Now()}
	w.Catalogs = CatalogClient{newKindClient(w, kube.Catalogs)}
	w.Clusters = ClusterClient{newKindClient(w, kube.Clusters)}
	w.Clusters.Client = w.Clusters.Strict()
	w.Credentials = CredentialClient{newKindClient(w, kube.Credentials)}
	w.DeletedClusters = DeletedClusterClient{newKindClient(w, kube.DeletedClusters)}
	w.JoinTokens = JoinTokenClient{newKindClient(w, kube.JoinTokens)}
	w.NodePools = NodePoolClient{newKindClient(w, kube.NodePools)}
	w.Quotas = QuotaClient{newKindClient(w, kube.WorkspaceQuotas)}
	w.Snapshots = SnapshotClient{newKindClient(w, kube.Snapshots)}
	w.Vaults = VaultClient{newKindClient(w, kube.Vaults)}
	return w, nil
}

// At returns the same user's clientset for another workspace of the same kcp. It sends no request.
func (w *Workspace) At(path logicalcluster.Path) (*Workspace, error) {
	config := rest.CopyConfig(w.Config)
	base, _ := kube.SplitHost(config.Host)
	config.Host = base + path.RequestPath()
	return NewForConfig(config)
}

// CheckBound returns an error, with the fix, unless the workspace is bound to Slipway and the user can list Clusters.
// If clusterName is set, it lists only that Cluster, because the user may have rights on no other.
func (w *Workspace) CheckBound(ctx context.Context, clusterName string) error {
	options := metav1.ListOptions{Limit: 1}
	if clusterName != "" {
		options = kube.Named(clusterName)
	}

	_, err := w.Clusters.List(ctx, options)
	switch {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("workspace %s is not bound to Slipway: run kubectl slipway bind, "+
			"or if it is a cluster's mount, go to its parent", w.Path)
	case apierrors.IsUnauthorized(err):
		return w.unauthorizedError()
	case apierrors.IsForbidden(err):
		return w.forbiddenError(err)
	}
	return err
}

func (w *Workspace) forbiddenError(err error) error {
	return fmt.Errorf("workspace %s does not exist, or you lack permission in it: %w", w.Path, err)
}

func (w *Workspace) unauthorizedError() error {
	return fmt.Errorf("kcp at %s does not accept your credentials: check your kubeconfig", w.Config.Host)
}

// WhoAmI returns the user's name in kcp.
func (w *Workspace) WhoAmI(ctx context.Context) (string, error) {
	review, err := kube.SelfSubjectReviews.On(w.Dynamic).Create(ctx, &authenticationv1.SelfSubjectReview{})
	switch {
	case apierrors.IsUnauthorized(err):
		return "", w.unauthorizedError()
	case apierrors.IsForbidden(err):
		return "", w.forbiddenError(err)
	case err != nil:
		return "", err
	}
	return review.Status.UserInfo.Username, nil
}

// CanI is like kubectl auth can-i, but also returns true if the SelfSubjectAccessReview fails. Ask it rather than
// trying a write: a tenant's webhook can reject the write, but cannot influence the review.
func (w *Workspace) CanI(ctx context.Context, verb string, resource schema.GroupVersionResource) bool {
	action := &authorizationv1.ResourceAttributes{Verb: verb, Group: resource.Group, Resource: resource.Resource}
	review, err := kube.AccessReviews.On(w.Dynamic).Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: action},
	})
	return err != nil || review.Status.Allowed
}
