package finalizers

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
)

const (
	// loadBalancerFinalizer is that of every cloud controller manager, and so also of the one that runs k3s's serviceLB.
	loadBalancerFinalizer = "service.kubernetes.io/load-balancer-cleanup"
	// The labels by which serviceLB's DaemonSets name their Service.
	serviceNameLabel      = "svccontroller.k3s.cattle.io/svcname"
	serviceNamespaceLabel = "svccontroller.k3s.cattle.io/svcnamespace"
	// k3sPrefix starts the names of k3s's field managers, and of its leases.
	k3sPrefix = "k3s"
)

var (
	services   = corev1.SchemeGroupVersion.WithResource("services")
	daemonSets = appsv1.SchemeGroupVersion.WithResource("daemonsets")
	leases     = coordinationv1.SchemeGroupVersion.WithResource("leases")
)

// ReleaseServiceLB does, for a cluster that runs without serviceLB, what that would have done at each Service's
// deletion: it removes the Service's DaemonSet, its addresses, and the finalizer. A controller that takes the Service
// over later sets its own.
func ReleaseServiceLB(ctx context.Context, c managed.Cluster) error {
	all, err := holders(ctx, c, services, isLoadBalancerFinalizer)
	for _, service := range all {
		if slices.ContainsFunc(writersOf(&service, loadBalancerFinalizer), isK3s) {
			err = errors.Join(err, releaseService(ctx, c, &service))
		}
	}
	return err
}

func releaseService(ctx context.Context, c managed.Cluster, service *metav1.PartialObjectMetadata) error {
	selector := labels.Set{serviceNameLabel: service.Name, serviceNamespaceLabel: service.Namespace}
	err := c.Names.Resource(daemonSets).Namespace(metav1.NamespaceSystem).
		DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return err
	}
	addressWriters := writersOf(service, `"f:ingress"`)
	if slices.ContainsFunc(addressWriters, func(manager string) bool { return !isK3s(manager) }) {
		// A cloud controller manager relies on the finalizer that it finds. Others, such as MetalLB, never remove it.
		if takenOver, err := hasCloudController(ctx, c); takenOver || err != nil {
			return err
		}
	} else if len(addressWriters) > 0 {
		patch := []byte(`{"status":{"loadBalancer":{"ingress":null}}}`)
		options := metav1.PatchOptions{FieldManager: kube.FieldManager}
		service, err = c.Names.Resource(services).Namespace(service.Namespace).
			Patch(ctx, service.Name, types.MergePatchType, patch, options, "status")
		if err != nil {
			return ignoreNotFound(err)
		}
	}
	return remove(ctx, c, services, service, isLoadBalancerFinalizer)
}

// hasCloudController knows the tenant's cloud controller manager by its leader lease.
func hasCloudController(ctx context.Context, c managed.Cluster) (bool, error) {
	list, err := c.Names.Resource(leases).List(ctx, metav1.ListOptions{})
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(list.Items, func(lease metav1.PartialObjectMetadata) bool {
		return lease.Namespace != corev1.NamespaceNodeLease && strings.Contains(lease.Name, "cloud") && !isK3s(lease.Name)
	}), nil
}

// writersOf returns the field managers whose set of fields holds a text.
func writersOf(object metav1.Object, field string) (managers []string) {
	for _, entry := range object.GetManagedFields() {
		if entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(field)) {
			managers = append(managers, entry.Manager)
		}
	}
	return managers
}

func isLoadBalancerFinalizer(name string) bool { return name == loadBalancerFinalizer }

func isK3s(name string) bool { return strings.HasPrefix(name, k3sPrefix) }
