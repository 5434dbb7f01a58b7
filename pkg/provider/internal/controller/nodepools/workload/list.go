package workload

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/nodes/baseline"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/memsize"
)

// These limits bound the provider's memory for one cluster: the objects that it keeps, plus one response.
const (
	maxKeptBytes = 128 << 20
	// maxResponseBytes leaves room for the largest object that an apiserver takes, of 3 MiB.
	maxResponseBytes = 4 << 20
	// maxObjects applies to each kind, and bounds the processor time that the objects cost.
	maxObjects = 20_000
	pageSize   = 500
)

// listTimeout leaves a reconciliation time for kcp when its cluster hangs.
const listTimeout = 45 * time.Second

var (
	errResponseTooLarge = fmt.Errorf("a response is over %d MiB", maxResponseBytes>>20)
	errTooMany          = fmt.Errorf("there are over %d", maxObjects)
	errTooLarge         = fmt.Errorf(
		"they take over %d MiB together with the other objects that the scaler reads: delete some", maxKeptBytes>>20)
)

// List reads the cluster's State, and never returns a part of it. If the cluster falls asleep meanwhile, List returns
// no State and no error: the keeper asks for a wake if there are pods that the scaler has not seen.
func (c *Client) List(ctx context.Context) (*State, error) {
	volumeChanges := c.unlistedVolumeChanges.Load()
	s, err := c.listAll(ctx)
	if err == nil {
		c.unlistedVolumeChanges.Add(-volumeChanges)
		return s, nil
	}
	// The keeper's error is dropped, because the list's error says more.
	if asleep, _ := c.keepers.ReportScalerSync(ctx, c.id, 0); asleep {
		return nil, nil
	}
	return nil, err
}

func (c *Client) listAll(ctx context.Context) (*State, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	s := &State{addons: map[controllerRef]bool{}}
	l := &lister{client: c.scaler.RESTClient()}

	s.Nodes = list(ctx, l, "/api/v1/nodes", &corev1.NodeList{}, trimMetadata[*corev1.Node])
	s.Pods = list(ctx, l, "/api/v1/pods", &corev1.PodList{}, trimPod)
	s.revision, _ = strconv.ParseInt(l.resourceVersion, 10, 64) // the apiserver has formatted it
	// The claims are listed after the pods, so that those that the pods name are there.
	s.Volumes.Claims = list(ctx, l, "/api/v1/persistentvolumeclaims",
		&corev1.PersistentVolumeClaimList{}, trimMetadata[*corev1.PersistentVolumeClaim])
	s.Volumes.Volumes = list(ctx, l, "/api/v1/persistentvolumes",
		&corev1.PersistentVolumeList{}, trimMetadata[*corev1.PersistentVolume])
	s.Volumes.Classes = list(ctx, l, "/apis/storage.k8s.io/v1/storageclasses",
		&storagev1.StorageClassList{}, trimMetadata[*storagev1.StorageClass])
	s.DaemonSets = list(ctx, l, "/apis/apps/v1/daemonsets", &appsv1.DaemonSetList{}, trimMetadata[*appsv1.DaemonSet])
	s.pdbs = list(ctx, l, "/apis/policy/v1/poddisruptionbudgets",
		&policyv1.PodDisruptionBudgetList{}, trimMetadata[*policyv1.PodDisruptionBudget])

	// Add-ons are read unstructured, because their hashes cover fields that no Go type here knows.
	for _, path := range []string{"/apis/apps/v1/deployments", "/apis/apps/v1/statefulsets"} {
		list(ctx, l, path, &unstructured.UnstructuredList{}, func(addon *unstructured.Unstructured) *controllerRef {
			ref := controllerRef{addon.GetKind(), addon.GetNamespace(), addon.GetName()}
			s.addons[ref] = baseline.IsUnedited(addon)
			return &ref
		})
	}
	return s, l.err
}

// lister lists one kind after another, until a list fails or the objects are too large together.
type lister struct {
	client    rest.Interface
	keptBytes int
	// resourceVersion is that of the last list.
	resourceVersion string
	err             error
}

// list returns what trim keeps of each object at a URL's path. empty is a list of the objects' type.
func list[T, Kept any](
	ctx context.Context, l *lister, urlPath string, empty runtime.Object, trim func(*T) *Kept,
) (kept []*Kept) {
	if l.err != nil {
		return nil
	}
	err := l.eachItem(ctx, urlPath, empty, func(item runtime.Object) error {
		next := trim(any(item).(*T))
		kept = append(kept, next)
		l.keptBytes += memsize.Of(next)
		switch {
		case len(kept) > maxObjects:
			return errTooMany
		case l.keptBytes > maxKeptBytes:
			return errTooLarge
		}
		return nil
	})
	if err != nil {
		l.err = fmt.Errorf("list the cluster's %s: %w", path.Base(urlPath), err)
	}
	return kept
}

// eachItem reads a list in pages, which it makes smaller until they fit into a response.
func (l *lister) eachItem(
	ctx context.Context, urlPath string, empty runtime.Object, visit func(runtime.Object) error,
) error {
	options := metav1.ListOptions{Limit: pageSize}
	for {
		page, request := empty.DeepCopyObject(), l.client.Get().AbsPath(urlPath)
		switch page.(type) {
		case *corev1.PodList:
			options.FieldSelector = "status.phase!=Succeeded,status.phase!=Failed"
		case *unstructured.UnstructuredList: // the add-ons
			options.LabelSelector = kube.ManagedBy + "=" + kube.FieldManager
			request.SetHeader("Accept", runtime.ContentTypeJSON)
		}
		err := request.VersionedParams(&options, scheme.ParameterCodec).Do(ctx).Into(page)
		if errors.Is(err, errResponseTooLarge) && options.Limit > 1 {
			options.Limit = max(options.Limit/4, 1)
			continue
		}
		if err != nil {
			return err
		}
		// Each item is copied, so that what is kept does not keep its whole page alive.
		if err := meta.EachListItemWithAlloc(page, visit); err != nil {
			return err
		}
		listMeta := page.(metav1.ListInterface)
		l.resourceVersion = listMeta.GetResourceVersion()
		if options.Continue = listMeta.GetContinue(); options.Continue == "" {
			return nil
		}
	}
}

// trimMetadata drops the managed fields. The object can still be updated, because the apiserver then keeps them.
func trimMetadata[T metav1.Object](object T) T {
	object.SetManagedFields(nil)
	return object
}

// trimPod drops the large parts of a pod that have no bearing on where it can run.
func trimPod(pod *corev1.Pod) *corev1.Pod {
	safeToEvict, annotated := pod.Annotations[v1alpha1.SafeToEvictAnnotation]
	pod.Annotations = nil
	if annotated {
		pod.Annotations = map[string]string{v1alpha1.SafeToEvictAnnotation: safeToEvict}
	}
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
	return trimMetadata(pod)
}
