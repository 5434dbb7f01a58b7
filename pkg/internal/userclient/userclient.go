// Package userclient is what a workspace's user does with Clusters, for the plugin and for slipwaytest.
package userclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// secretsPatience is how long after Ready a new cluster's secret store is waited for.
const secretsPatience = 20 * time.Second

// ErrDeleted means that an object went while it was waited for.
var ErrDeleted = errors.New("it was deleted meanwhile")

// Workspace is the one that a user's kubeconfig leads to.
type Workspace struct {
	Path     logicalcluster.Path
	Config   *rest.Config
	Client   dynamic.Interface
	Clusters kube.Client[v1alpha1.Cluster]
}

// Enter makes no request.
func Enter(config *rest.Config) (_ *Workspace, err error) {
	w := &Workspace{Config: rest.CopyConfig(config)}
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
		return fmt.Errorf("kcp at %s does not accept your credentials: check your kubeconfig", w.Config.Host)
	default:
		return err
	}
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

// AwaitReady returns when a cluster is Ready, and its mount and its secrets work or cannot. It writes a line to
// progress for each step, and gives up at once on what only the user can mend.
func (w *Workspace) AwaitReady(ctx context.Context, cluster *v1alpha1.Cluster, progress io.Writer) (*v1alpha1.Cluster, error) {
	began, last := time.Now(), noAnswer
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	bePatient := sync.OnceFunc(func() { time.AfterFunc(secretsPatience, func() { stop(context.DeadlineExceeded) }) })
	ready, err := w.Clusters.Until(ctx, cluster.Name, func(c *v1alpha1.Cluster) (bool, error) {
		if c == nil || c.UID != cluster.UID || c.DeletionTimestamp != nil {
			return false, ErrDeleted
		}
		condition := current(c, v1alpha1.ConditionReady)
		if condition == nil {
			return false, nil
		}
		switch condition.Reason {
		case v1alpha1.ReasonUnknownVersion, v1alpha1.ReasonUnknownChannel, v1alpha1.ReasonDataMissing, v1alpha1.ReasonPoweredOff:
			return false, errors.New(condition.Message)
		}
		if refusesSnapshot(condition.Reason) {
			return false, errors.New(condition.Message)
		}
		if condition.Message != last {
			last = condition.Message
			fmt.Fprintf(progress, "%5.1fs  %s: %s\n", time.Since(began).Seconds(), c.Status.Phase, last)
		}
		if mount := current(c, v1alpha1.ConditionMounted); condition.Status != metav1.ConditionTrue || (mount != nil && mount.Reason == v1alpha1.ReasonMounting) {
			return false, nil
		}
		bePatient()
		secrets := current(c, v1alpha1.ConditionSecretsReady)
		return secrets == nil || secrets.Reason != v1alpha1.ReasonStarting, nil
	})
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		err = context.DeadlineExceeded
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded) && ready != nil && ready.Status.Phase == v1alpha1.ClusterReady:
	case errors.Is(err, context.DeadlineExceeded):
		return nil, fmt.Errorf("cluster %s is not Ready after %s: %s", cluster.Name, time.Since(began).Round(time.Second), last)
	case err != nil:
		return nil, fmt.Errorf("cluster %s cannot become Ready: %w", cluster.Name, err)
	}
	for _, part := range [][2]string{{v1alpha1.ConditionKubeconfigReady, "kubeconfig"}, {v1alpha1.ConditionMounted, "mount"}, {v1alpha1.ConditionSecretsReady, "secret store"}} {
		if c := current(ready, part[0]); c != nil && c.Status != metav1.ConditionTrue && c.Reason != v1alpha1.ReasonDisabled {
			fmt.Fprintf(progress, "warning: there is no %s yet: %s\n", part[1], c.Message)
		}
	}
	return ready, nil
}

// current returns nil for a condition that is missing, or about an earlier spec.
func current(c *v1alpha1.Cluster, kind string) *metav1.Condition {
	if condition := meta.FindStatusCondition(c.Status.Conditions, kind); condition != nil && condition.ObservedGeneration == c.Generation {
		return condition
	}
	return nil
}

// AwaitGone returns when a deleted cluster's data has been removed.
func (w *Workspace) AwaitGone(ctx context.Context, cluster *v1alpha1.Cluster) error {
	last, err := w.Clusters.Until(ctx, cluster.Name, func(c *v1alpha1.Cluster) (bool, error) { return c == nil || c.UID != cluster.UID, nil })
	if !errors.Is(err, context.DeadlineExceeded) || last == nil {
		return err
	}
	why := "ask the operator whether the provider runs"
	if ready := current(last, v1alpha1.ConditionReady); ready != nil && ready.Reason == v1alpha1.ReasonHostError {
		why = ready.Message
	}
	return fmt.Errorf("cluster %s is still being deleted, and waits for %v: %s", cluster.Name, last.Finalizers, why)
}
