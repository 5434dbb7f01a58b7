package nodepools

import (
	"context"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/nodes/baseline"
)

// lookTimeout leaves a round time for kcp when its cluster hangs.
const lookTimeout = roundTimeout - 15*time.Second

var (
	nodesQuery = query{what: "nodes", path: "/api/v1/nodes", empty: &corev1.NodeList{}}
	podsQuery  = query{
		what: "pods", path: "/api/v1/pods", empty: &corev1.PodList{},
		options: metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"},
	}
	claimsQuery = query{
		what: "volume claims", path: "/api/v1/persistentvolumeclaims", empty: &corev1.PersistentVolumeClaimList{},
	}
	volumesQuery = query{what: "volumes", path: "/api/v1/persistentvolumes", empty: &corev1.PersistentVolumeList{}}
	classesQuery = query{
		what: "storage classes", path: "/apis/storage.k8s.io/v1/storageclasses", empty: &storagev1.StorageClassList{},
	}
	daemonsQuery = query{what: "DaemonSets", path: "/apis/apps/v1/daemonsets", empty: &appsv1.DaemonSetList{}}
	budgetsQuery = query{
		what: "disruption budgets", path: "/apis/policy/v1/poddisruptionbudgets",
		empty: &policyv1.PodDisruptionBudgetList{},
	}
)

// baselineQuery is for the workloads that Slipway has applied. Their hashes cover fields that no Go type here knows.
func baselineQuery(resource string) query {
	return query{
		what: resource, path: "/apis/apps/v1/" + resource, empty: &unstructured.UnstructuredList{},
		options: metav1.ListOptions{LabelSelector: kube.ManagedBy + "=" + kube.FieldManager},
	}
}

// look reads the cluster afresh. Nothing is decided from a part of it. A cluster that falls asleep meanwhile gives no
// snapshot and no error: its keeper asks for a wake if there are pods that the scaler has not seen.
func (l *link) look(ctx context.Context) (*snapshot, error) {
	volumeChanges := l.volumes.changes.Load()
	s, err := l.listAll(ctx)
	if err == nil {
		l.volumes.noteRead(volumeChanges)
		return s, nil
	}
	if asleep, _ := l.scaled(ctx, 0); asleep { // the list's error says more than the keeper's would
		return nil, nil
	}
	return nil, err
}

func (l *link) listAll(ctx context.Context) (*snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	s, from := &snapshot{baseline: map[owner]bool{}}, &lister{client: l.scaler.RESTClient()}
	var podsVersion string
	s.nodes, _ = list(ctx, from, nodesQuery, withoutManagedFields[*corev1.Node])
	s.pods, podsVersion = list(ctx, from, podsQuery, slimPod)
	s.revision, _ = strconv.ParseInt(podsVersion, 10, 64) // the apiserver has formatted it
	// After the pods, so that the claims that they name are there.
	s.volumes.Claims, _ = list(ctx, from, claimsQuery, withoutManagedFields[*corev1.PersistentVolumeClaim])
	s.volumes.Volumes, _ = list(ctx, from, volumesQuery, withoutManagedFields[*corev1.PersistentVolume])
	s.volumes.Classes, _ = list(ctx, from, classesQuery, withoutManagedFields[*storagev1.StorageClass])
	s.daemons, _ = list(ctx, from, daemonsQuery, withoutManagedFields[*appsv1.DaemonSet])
	s.budgets, _ = list(ctx, from, budgetsQuery, withoutManagedFields[*policyv1.PodDisruptionBudget])
	for _, resource := range []string{"deployments", "statefulsets"} {
		list(ctx, from, baselineQuery(resource), func(o *unstructured.Unstructured) *owner {
			workload := owner{o.GetKind(), o.GetNamespace(), o.GetName()}
			s.baseline[workload] = baseline.Intact(o)
			return &workload
		})
	}
	return s, from.err
}

// withoutManagedFields returns an object that can still be updated, as the apiserver then keeps its managed fields.
func withoutManagedFields[T metav1.Object](object T) T {
	object.SetManagedFields(nil)
	return object
}

// slimPod drops the large parts of a pod that have no bearing on where it can run.
func slimPod(pod *corev1.Pod) *corev1.Pod {
	pod.ManagedFields = nil
	pod.Annotations = keepKey(pod.Annotations, v1alpha1.SafeToEvictAnnotation)
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i, c := range containers {
			containers[i] = corev1.Container{
				Name: c.Name, Resources: c.Resources, Ports: c.Ports, RestartPolicy: c.RestartPolicy,
			}
		}
	}
	pod.Spec.EphemeralContainers = nil
	pod.Spec.Volumes = slices.Clone(slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim == nil
	}))
	pod.Status = corev1.PodStatus{
		NominatedNodeName: pod.Status.NominatedNodeName,
		Conditions: slices.Clone(slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type != corev1.PodScheduled
		})),
	}
	return pod
}

func keepKey(all map[string]string, key string) map[string]string {
	if value, ok := all[key]; ok {
		return map[string]string{key: value}
	}
	return nil
}
