// Package userclient is what a workspace's user does with Clusters, for the plugin and for slipwaytest.
package userclient

import (
	"context"
	"fmt"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// Workspace is the one that a user's kubeconfig leads to.
type Workspace struct {
	Path     logicalcluster.Path
	Config   *rest.Config
	Client   dynamic.Interface
	Clusters kube.Client[v1alpha1.Cluster]

	// entered starts the clock of all the waits of one command.
	entered time.Time
}

// Enter makes no request.
func Enter(config *rest.Config) (_ *Workspace, err error) {
	w := &Workspace{Config: rest.CopyConfig(config), entered: time.Now()}
	// kcp warns of its own conversions between API versions, about which a user can do nothing.
	w.Config.QPS, w.Config.WarningHandler = -1, rest.NoWarnings{}
	if _, w.Path = kube.SplitHost(config.Host); w.Path.Empty() {
		return nil, fmt.Errorf("%s is not a kcp workspace: use your kcp kubeconfig, not a cluster's", config.Host)
	}
	if w.Client, err = dynamic.NewForConfig(w.Config); err != nil {
		return nil, err
	}
	w.Clusters = kube.Clusters.On(w.Client).Strict()
	return w, nil
}

// CheckBound says how to bind a workspace that is not. about is the name of the Cluster in question,
// if there is one: the user may have rights on no other.
func (w *Workspace) CheckBound(ctx context.Context, about string) error {
	options := metav1.ListOptions{Limit: 1}
	if about != "" {
		options = kube.Named(about)
	}
	switch _, err := w.Clusters.List(ctx, options); {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("workspace %s is not bound to Slipway: run kubectl slipway bind, or if it is a cluster's mount, go to its parent", w.Path)
	case apierrors.IsUnauthorized(err):
		return w.unauthorized()
	case apierrors.IsForbidden(err):
		return fmt.Errorf("workspace %s does not exist, or you lack a right in it: %w", w.Path, err)
	default:
		return err
	}
}

func (w *Workspace) unauthorized() error {
	return fmt.Errorf("kcp at %s does not accept your credentials: check your kubeconfig", w.Config.Host)
}

// May is false only if kcp says that the user may not. A tenant's webhook can refuse a write, but has
// no say in this.
func (w *Workspace) May(ctx context.Context, verb string, resource schema.GroupVersionResource) bool {
	review, err := kube.AccessReviews.On(w.Client).Create(ctx, &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: verb, Group: resource.Group, Resource: resource.Resource},
	}})
	return err != nil || review.Status.Allowed
}

// NoSuchCluster returns the error for a name that the workspace does not have.
func (w *Workspace) NoSuchCluster(name string) error {
	return fmt.Errorf("there is no Cluster %q in %s: see kubectl slipway list", name, w.Path)
}
