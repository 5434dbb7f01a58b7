package finalizers

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
)

const (
	// loadBalancerFinalizer is set by every cloud controller manager, including the one that runs k3s's serviceLB.
	loadBalancerFinalizer = "service.kubernetes.io/load-balancer-cleanup"
	// The labels by which serviceLB's DaemonSets name their Service.
	serviceNameLabel      = "svccontroller.k3s.cattle.io/svcname"
	serviceNamespaceLabel = "svccontroller.k3s.cattle.io/svcnamespace"
	// k3sPrefix starts the names of k3s's field managers, and of its leases.
	k3sPrefix = "k3s"

	// leaseTimeout is how long a cloud controller manager has to reconnect to a slot that has just started.
	leaseTimeout      = 2 * time.Minute
	leasePollInterval = 5 * time.Second
)

var (
	services   = corev1.SchemeGroupVersion.WithResource("services")
	daemonSets = appsv1.SchemeGroupVersion.WithResource("daemonsets")
	leases     = coordinationv1.SchemeGroupVersion.WithResource("leases")
)

// ReleaseServiceLB does, for a cluster that runs without serviceLB, what serviceLB would have done at each
// Service's deletion: it removes the Service's DaemonSet, its addresses, and the finalizer. A controller that takes the
// Service over later sets its own finalizer.
func ReleaseServiceLB(ctx context.Context, c managed.Clients) error {
	all, err := listWithFinalizer(ctx, c, services, isLoadBalancerFinalizer)
	takenOver := sync.OnceValues(func() (bool, error) { return hasCloudController(ctx, c) })
	for _, service := range all {
		if slices.ContainsFunc(managersOf(&service, loadBalancerFinalizer), isK3s) {
			err = errors.Join(err, releaseService(ctx, c, &service, takenOver))
		}
	}
	return err
}

func releaseService(ctx context.Context, c managed.Clients, service *metav1.PartialObjectMetadata,
	takenOver func() (bool, error),
) error {
	selector := labels.Set{serviceNameLabel: service.Name, serviceNamespaceLabel: service.Namespace}
	err := c.Metadata.Resource(daemonSets).Namespace(metav1.NamespaceSystem).
		DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return err
	}

	addressManagers := managersOf(service, `"f:ingress"`)
	switch {
	case slices.ContainsFunc(addressManagers, func(manager string) bool { return !isK3s(manager) }):
		// A cloud controller manager relies on the finalizer that it finds. Others, such as MetalLB, never remove it.
		if taken, err := takenOver(); taken || err != nil {
			return err
		}
	case len(addressManagers) > 0:
		patch := []byte(`{"status":{"loadBalancer":{"ingress":null}}}`)
		options := metav1.PatchOptions{FieldManager: kube.FieldManager}
		service, err = c.Metadata.Resource(services).Namespace(service.Namespace).
			Patch(ctx, service.Name, types.MergePatchType, patch, options, "status")
		if err != nil {
			return managed.IgnoreNotFound(err)
		}
	}
	return removeFinalizers(ctx, c, services, service, isLoadBalancerFinalizer)
}

// hasCloudController reports whether the tenant runs a cloud controller manager. It waits to see a leader lease
// renewed. That a lease exists proves nothing, because a clone inherits its source's leases. A lease's age proves
// nothing either, because even a running manager's lease is old just after the cluster's start.
func hasCloudController(ctx context.Context, c managed.Clients) (bool, error) {
	first, err := cloudControllerLeases(ctx, c)
	if len(first) == 0 {
		return false, err
	}
	for start := time.Now(); time.Since(start) <= leaseTimeout; {
		if !backoff.Sleep(ctx, leasePollInterval) {
			return false, ctx.Err()
		}
		now, err := cloudControllerLeases(ctx, c)
		if err != nil {
			return false, err
		}
		for name, version := range now {
			if version != first[name] {
				return true, nil
			}
		}
	}
	return false, nil
}

// cloudControllerLeases returns the resource versions of the leases of cloud controller managers other than k3s's, by
// namespace and name.
func cloudControllerLeases(ctx context.Context, c managed.Clients) (map[string]string, error) {
	list, err := c.Metadata.Resource(leases).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	versions := map[string]string{}
	for _, lease := range list.Items {
		isCloudController := strings.Contains(lease.Name, "cloud-controller") && !isK3s(lease.Name)
		if isCloudController && lease.Namespace != corev1.NamespaceNodeLease {
			versions[lease.Namespace+"/"+lease.Name] = lease.ResourceVersion
		}
	}
	return versions, nil
}

// managersOf returns the field managers that own a field, found by a substring of managedFields.
func managersOf(object metav1.Object, field string) (managers []string) {
	for _, entry := range object.GetManagedFields() {
		if entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(field)) {
			managers = append(managers, entry.Manager)
		}
	}
	return managers
}

func isLoadBalancerFinalizer(name string) bool { return name == loadBalancerFinalizer }

func isK3s(name string) bool { return strings.HasPrefix(name, k3sPrefix) }
