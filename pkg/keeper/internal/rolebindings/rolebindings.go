// Package rolebindings reconciles the RBAC bindings inside a cluster that grant Slipway's roles their rights.
package rolebindings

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
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
	"slipway.dev/slipway/pkg/keeper/internal/metawatch"
)

// clusterScope is the queue's key for the ClusterRoleBindings. Every other key is a namespace.
const clusterScope = ""

// binding holds the fields that a RoleBinding and a ClusterRoleBinding have in common.
type binding = rbacv1.RoleBinding

var (
	clusterRoleBindings = kube.Kind[binding](kube.ClusterRoleBindings)

	clusterBindings = []*binding{
		newBinding("cluster-admin", v1alpha1.RoleAdmin.Group()),
		newBinding("view", v1alpha1.RoleView.Group(), v1alpha1.RoleEdit.Group()),
	}
	// namespaceBindings are in each editable namespace. They are not cluster-wide, because in kube-system an editor
	// could act as an admin's service account, and an ExternalSecret could write a bootstrap token.
	namespaceBindings = []*binding{
		newBinding("edit", v1alpha1.RoleEdit.Group()),
		newBinding(v1alpha1.ExternalSecretsWriter, v1alpha1.VaultEditors),
	}
)

// isEditable reports whether editors may write in a namespace. They may not where they could become admins through a
// service account.
func isEditable(namespace string) bool {
	return !strings.HasPrefix(namespace, "kube-") && namespace != "slipway-system"
}

// newBinding returns a binding of a ClusterRole to groups. It is named after the first group.
func newBinding(clusterRole string, groups ...string) *binding {
	b := &binding{RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kube.ClusterRoles.Name, Name: clusterRole}}
	b.Name = groups[0]
	b.Labels = map[string]string{kube.ManagedBy: kube.FieldManager}
	for _, group := range groups {
		b.Subjects = append(b.Subjects, rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: group})
	}
	return b
}

// Start starts a controller that creates the bindings and reverts changes to them, until ctx ends. The returned channel
// is closed once the cluster-wide bindings and those of the default namespace exist.
func Start(ctx context.Context, clients managed.Clients) <-chan struct{} {
	queue := workqueue.NewTypedRateLimitingQueue(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](50*time.Millisecond, time.Minute))
	context.AfterFunc(ctx, queue.ShutDown)
	queue.Add(clusterScope)

	enqueueName := func(name cache.ObjectName, _ bool) { queue.Add(name.Name) }
	// The namespace of a ClusterRoleBinding is clusterScope.
	enqueueNamespace := func(name cache.ObjectName, _ bool) { queue.Add(name.Namespace) }
	client := clients.Metadata
	go metawatch.Watch(ctx, client.Resource(kube.Namespaces.Resource), "", enqueueName)
	go metawatch.Watch(ctx, client.Resource(kube.RoleBindings.Resource), metawatch.ManagedSelector, enqueueNamespace)
	go metawatch.Watch(ctx, client.Resource(clusterRoleBindings.Resource), metawatch.ManagedSelector, enqueueNamespace)

	ready := make(chan struct{})
	go runWorker(ctx, clients.Dynamic, queue, sync.OnceFunc(func() { close(ready) }))
	return ready
}

func runWorker(ctx context.Context, client dynamic.Interface, queue workqueue.TypedRateLimitingInterface[string],
	setReady func(),
) {
	pending := sets.New(clusterScope, metav1.NamespaceDefault)
	for namespace, shutdown := queue.Get(); !shutdown; namespace, shutdown = queue.Get() {
		switch err := reconcile(ctx, client, namespace); {
		case err == nil:
			queue.Forget(namespace)
			pending.Delete(namespace)
		case ctx.Err() == nil:
			slog.Warn("reconcile role bindings", "namespace", namespace, "error", err)
			queue.AddRateLimited(namespace)
		}
		queue.Done(namespace)
		if len(pending) == 0 {
			setReady()
		}
	}
}

func reconcile(ctx context.Context, client dynamic.Interface, namespace string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if namespace == clusterScope {
		return ensureAll(ctx, clusterRoleBindings.On(client), clusterBindings)
	}
	if !isEditable(namespace) {
		return nil
	}
	err := ensureAll(ctx, kube.RoleBindings.In(client, namespace), namespaceBindings)
	if kube.IsObjectNotFound(err, namespace) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return err
}

func ensureAll(ctx context.Context, client kube.Client[binding], bindings []*binding) error {
	for _, want := range bindings {
		have, err := client.Get(ctx, want.Name)
		switch {
		case apierrors.IsNotFound(err):
			_, err = client.Create(ctx, want)
		case err != nil:
		case have.RoleRef != want.RoleRef: // roleRef is immutable
			if err = client.Delete(ctx, want.Name, have.UID); err == nil {
				_, err = client.Create(ctx, want)
			}
		case !slices.Equal(have.Subjects, want.Subjects) || have.Labels[kube.ManagedBy] != kube.FieldManager:
			_, err = client.Patch(ctx, want.Name, want)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
