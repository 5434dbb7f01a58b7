// Package pendingpods finds the pods and workloads that would be left waiting for a node if a cluster fell asleep now.
//
// It orders changes by the datastore's revisions, which are the objects' resource versions. Timestamps would not do:
// they count whole seconds, and do not change with the object.
package pendingpods

import (
	"context"
	"fmt"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/pager"
)

const withoutNode = "spec.nodeName="

var pods = corev1.SchemeGroupVersion.WithResource("pods")

// steps lists the resources on the way from a workload to an unschedulable pod. A controller writes an object's status
// after it has created the next step's objects, so reading them in this order misses no change in progress.
var steps = []struct {
	resource  schema.GroupVersionResource
	selector  string
	unhandled func(*unstructured.Unstructured) bool
}{
	{appsv1.SchemeGroupVersion.WithResource("deployments"), "", isUnobserved},
	{appsv1.SchemeGroupVersion.WithResource("replicasets"), "", isUnobserved},
	{appsv1.SchemeGroupVersion.WithResource("statefulsets"), "", isUnobserved},
	{batchv1.SchemeGroupVersion.WithResource("jobs"), "", isUnstarted},
	{pods, withoutNode, hasNoConditions},
}

// NewestPod returns the revision of the last change to a pod that has no node, or zero if there is no such pod.
func NewestPod(ctx context.Context, client metadata.Interface) (int64, error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.Resource(pods).List(ctx, options)
	})
	pages.PageBufferSize = 0
	var newest int64
	if err := pages.EachListItem(ctx, metav1.ListOptions{FieldSelector: withoutNode}, func(pod runtime.Object) error {
		newest = max(newest, revisionOf(pod.(*metav1.PartialObjectMetadata)))
		return nil
	}); err != nil {
		return 0, fmt.Errorf("list pods: %w", err)
	}
	return newest, nil
}

// NewestUnhandled returns the revision of the last change to a workload or a pod that its controller or the scheduler
// has not acted on yet, or zero if there is none.
func NewestUnhandled(ctx context.Context, client dynamic.Interface) (int64, error) {
	var newest int64
	for _, step := range steps {
		pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return client.Resource(step.resource).List(ctx, options)
		})
		pages.PageSize, pages.PageBufferSize = 100, 0
		options := metav1.ListOptions{FieldSelector: step.selector}
		err := pages.EachListItem(ctx, options, func(item runtime.Object) error {
			if object := item.(*unstructured.Unstructured); step.unhandled(object) {
				newest = max(newest, revisionOf(object))
			}
			return nil
		})
		if err != nil {
			return newest, fmt.Errorf("list %s: %w", step.resource.Resource, err)
		}
	}
	return newest, nil
}

func revisionOf(object metav1.Object) int64 {
	revision, _ := strconv.ParseInt(object.GetResourceVersion(), 10, 64) // the apiserver has formatted it
	return revision
}

func isUnobserved(workload *unstructured.Unstructured) bool {
	observed, _, _ := unstructured.NestedInt64(workload.Object, "status", "observedGeneration")
	return observed < workload.GetGeneration()
}

func isUnstarted(job *unstructured.Unstructured) bool {
	suspended, _, _ := unstructured.NestedBool(job.Object, "spec", "suspend")
	started, _, _ := unstructured.NestedString(job.Object, "status", "startTime")
	return !suspended && started == ""
}

func hasNoConditions(pod *unstructured.Unstructured) bool {
	conditions, _, _ := unstructured.NestedSlice(pod.Object, "status", "conditions")
	return len(conditions) == 0
}
