// Package roles keeps the bindings, inside a cluster, that give Slipway's roles their reach.
package roles

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/keeper/internal/notify"
)

const (
	// clusterWide stands in the queue, among the namespaces, for the ClusterRoleBindings.
	clusterWide  = ""
	ownNamespace = "slipway-system"
)

// editable is false where a service account could make an editor an admin.
func editable(namespace string) bool {
	return !strings.HasPrefix(namespace, "kube-") && namespace != ownNamespace
}

// binding is what a RoleBinding and a ClusterRoleBinding have in common.
type binding = rbacv1.RoleBinding

// bind returns a binding of a ClusterRole to groups, which is named after the first of them.
func bind(clusterRole string, groups ...string) *binding {
	b := &binding{
		ObjectMeta: metav1.ObjectMeta{Name: groups[0], Labels: map[string]string{kube.ManagedBy: kube.FieldManager}},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kube.ClusterRoles.Name, Name: clusterRole},
	}
	for _, group := range groups {
		b.Subjects = append(b.Subjects, rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: group})
	}
	return b
}

var (
	clusterBindings = kube.Kind[binding](kube.ClusterRoleBindings)

	admins  = bind("cluster-admin", v1alpha1.RoleAdmin.Group())
	viewers = bind("view", v1alpha1.RoleView.Group(), v1alpha1.RoleEdit.Group())
	editors = bind("edit", v1alpha1.RoleEdit.Group())
	// vaultEditors is not cluster-wide, because an ExternalSecret in kube-system could write a bootstrap token.
	vaultEditors = bind(v1alpha1.ExternalSecretsWriter, v1alpha1.VaultEditors)
)

// Keep makes the bindings, and puts back what is changed of them, until ctx ends. The channel is
// closed once the cluster-wide ones exist, and that of the default namespace.
func Keep(ctx context.Context, config *rest.Config) (<-chan struct{}, error) {
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	names, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](50*time.Millisecond, time.Minute))
	context.AfterFunc(ctx, queue.ShutDown)
	go notify.Each(ctx, names.Resource(kube.Namespaces.Resource), "", func(n cache.ObjectName, _ bool) { queue.Add(n.Name) })
	go notify.Each(ctx, names.Resource(kube.RoleBindings.Resource), notify.Ours, func(n cache.ObjectName, _ bool) { queue.Add(n.Namespace) })
	go notify.Each(ctx, names.Resource(clusterBindings.Resource), notify.Ours, func(cache.ObjectName, bool) { queue.Add(clusterWide) })
	queue.Add(clusterWide)

	bound := make(chan struct{})
	go func() {
		first, announce := map[string]bool{clusterWide: true, metav1.NamespaceDefault: true}, sync.OnceFunc(func() { close(bound) })
		for namespace, closed := queue.Get(); !closed; namespace, closed = queue.Get() {
			if err := reconcile(ctx, client, namespace); err == nil {
				queue.Forget(namespace)
				delete(first, namespace)
				if len(first) == 0 {
					announce()
				}
			} else if ctx.Err() == nil {
				slog.Warn("keep a role binding", "namespace", namespace, "error", err)
				queue.AddRateLimited(namespace)
			}
			queue.Done(namespace)
		}
	}()
	return bound, nil
}

func reconcile(ctx context.Context, client dynamic.Interface, namespace string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if namespace == clusterWide {
		if err := ensure(ctx, clusterBindings.On(client), admins); err != nil {
			return err
		}
		return ensure(ctx, clusterBindings.On(client), viewers)
	}
	if !editable(namespace) {
		return nil
	}
	bindings := kube.RoleBindings.In(client, namespace)
	err := ensure(ctx, bindings, editors)
	if err == nil {
		err = ensure(ctx, bindings, vaultEditors)
	}
	if kube.IsObjectNotFound(err, namespace) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return err
}

func ensure(ctx context.Context, bindings kube.Client[binding], want *binding) error {
	have, err := bindings.Get(ctx, want.Name)
	if err == nil && have.RoleRef != want.RoleRef { // which is immutable
		if err = bindings.Delete(ctx, want.Name, have.UID); err != nil {
			return err
		}
		have = nil
	} else if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if have == nil {
		_, err = bindings.Create(ctx, want)
	} else if !slices.Equal(have.Subjects, want.Subjects) || have.Labels[kube.ManagedBy] != kube.FieldManager {
		_, err = bindings.Patch(ctx, want.Name, want)
	}
	return err
}
