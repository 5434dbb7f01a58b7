package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/nodes/baseline"
)

var (
	daemonSets        = kube.Kind[appsv1.DaemonSet]{Resource: appsv1.SchemeGroupVersion.WithResource("daemonsets"), Name: "DaemonSet"}
	disruptionBudgets = kube.Kind[policyv1.PodDisruptionBudget]{Resource: policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets"), Name: "PodDisruptionBudget"}
	storageClasses    = kube.Kind[storagev1.StorageClass]{Resource: storagev1.SchemeGroupVersion.WithResource("storageclasses"), Name: "StorageClass"}
)

// maxObjects is how many of a kind the provider reads of one cluster.
const maxObjects = 20_000

// reader reads one kind after another, until one fails.
type reader struct{ err error }

func read[T any](r *reader, what string, list func(metav1.ListOptions) ([]T, error)) (items []T) {
	if r.err != nil {
		return nil
	}
	items, err := list(metav1.ListOptions{Limit: maxObjects + 1})
	if len(items) > maxObjects {
		err = fmt.Errorf("there are over %d", maxObjects)
	}
	if err != nil {
		r.err = fmt.Errorf("list the cluster's %s: %w", what, err)
	}
	return items
}

// look reads the cluster afresh. Nothing is decided from a part of it. A cluster that falls asleep meanwhile gives no snapshot
// and no error: a keeper that knows keeperlink.Caller.Partial asks for a wake if pods wait that came after the last look's end.
func (l *link) look(ctx context.Context) (*snapshot, error) {
	s, r := &snapshot{baseline: map[owner]bool{}}, &reader{}
	s.nodes = pointers(read(r, "nodes", func(o metav1.ListOptions) ([]corev1.Node, error) {
		list, err := l.scaler.Nodes().List(ctx, o)
		return list.Items, err
	}))
	s.pods = pointers(read(r, "pods", func(o metav1.ListOptions) ([]corev1.Pod, error) {
		o.FieldSelector = "status.phase!=Succeeded,status.phase!=Failed"
		list, err := l.scaler.Pods("").List(ctx, o)
		return list.Items, err
	}))
	// After the pods, so that the claims that they name are there.
	s.volumes.Claims = read(r, "volume claims", func(o metav1.ListOptions) ([]corev1.PersistentVolumeClaim, error) {
		list, err := l.scaler.PersistentVolumeClaims("").List(ctx, o)
		return list.Items, err
	})
	s.volumes.Volumes = read(r, "volumes", func(o metav1.ListOptions) ([]corev1.PersistentVolume, error) {
		list, err := l.scaler.PersistentVolumes().List(ctx, o)
		return list.Items, err
	})
	s.volumes.Classes = read(r, "storage classes", func(o metav1.ListOptions) ([]*storagev1.StorageClass, error) {
		return storageClasses.On(l.objects).List(ctx, o)
	})
	s.daemons = read(r, "DaemonSets", func(o metav1.ListOptions) ([]*appsv1.DaemonSet, error) { return daemonSets.On(l.objects).List(ctx, o) })
	s.budgets = read(r, "disruption budgets", func(o metav1.ListOptions) ([]*policyv1.PodDisruptionBudget, error) {
		return disruptionBudgets.On(l.objects).List(ctx, o)
	})
	for _, kind := range []string{"deployments", "statefulsets"} {
		for _, o := range read(r, kind, func(o metav1.ListOptions) ([]unstructured.Unstructured, error) {
			o.LabelSelector = kube.ManagedBy + "=" + kube.FieldManager
			list, err := l.objects.Resource(appsv1.SchemeGroupVersion.WithResource(kind)).List(ctx, o)
			return cmp.Or(list, &unstructured.UnstructuredList{}).Items, err
		}) {
			s.baseline[owner{o.GetKind(), o.GetNamespace(), o.GetName()}] = baseline.Intact(&o)
		}
	}
	if refusal, ok := errors.AsType[*apierrors.StatusError](r.err); ok && refusal.ErrStatus.Message == keeperlink.AsleepMessage {
		return nil, nil
	}
	// Tell the keeper that the look has ended, even if it failed: another wake would not mend that. If this is lost, the
	// cluster may be woken once more.
	l.scaler.RESTClient().Get().AbsPath("/version").Do(context.WithValue(ctx, endsLook{}, true))
	if r.err != nil {
		return nil, r.err
	}
	return s, nil
}

func pointers[T any](items []T) []*T {
	all := make([]*T, len(items))
	for i := range items {
		all[i] = &items[i]
	}
	return all
}
