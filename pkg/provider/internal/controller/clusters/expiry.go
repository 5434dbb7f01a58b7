package clusters

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

// eventTTLRestarted is the reason of the Event for a ttl that counts from its change.
const eventTTLRestarted = "TTLRestarted"

// ttlStart returns the time from which a Cluster's ttl counts, and the annotation that has to remember that, if any.
//
// A ttl counts from the creation. But one that has run out when the provider first sees it counts from then, so that a
// change of the spec never deletes a cluster at once. Later values count from then too.
func ttlStart(cluster *v1alpha1.Cluster, now time.Time) (start time.Time, annotation string) {
	created := cluster.CreationTimestamp.Time
	if cluster.Spec.TTL == nil || cluster.Generation <= 1 {
		return created, ""
	}
	ttl := cluster.Spec.TTL.Duration
	notedTTL, text, _ := strings.Cut(cluster.Annotations[v1alpha1.TTLStartAnnotation], " from ")
	start, err := time.Parse(time.RFC3339, text)
	if err != nil || start.Before(created) { // a start before the creation was copied from another object's manifest
		start, notedTTL = created, ""
	}
	if notedTTL != ttl.String() && !now.Before(start.Add(ttl)) {
		start = now.Truncate(time.Second)
	}
	return start, ttl.String() + " from " + start.UTC().Format(time.RFC3339)
}

// expire deletes an object whose ttl has run out. Its finalizer does the rest.
func (p *pass) expire(ctx context.Context) (expired bool, err error) {
	p.status.ExpiresAt = nil
	clusters := kube.Clusters.On(p.workspace.Client)
	start, annotation := ttlStart(p.object, time.Now())
	if annotation == "" {
		if p.object, err = objects.RemoveAnnotation(ctx, clusters, p.object, v1alpha1.TTLStartAnnotation); err != nil {
			return false, err
		}
	}
	if p.object.Spec.TTL == nil {
		return false, nil
	}
	ttl := p.object.Spec.TTL.Duration
	expires := start.Add(ttl).Truncate(time.Second)
	p.status.ExpiresAt = new(metav1.NewTime(expires))

	if annotation != p.object.Annotations[v1alpha1.TTLStartAnnotation] {
		if err := p.patchMetadata(ctx, objects.Metadata{Annotations: map[string]string{v1alpha1.TTLStartAnnotation: annotation}}); err != nil {
			return false, err
		}
		if start.After(p.object.CreationTimestamp.Time) {
			p.workspace.RecordEvent(ctx, p.ownerReference(), corev1.EventTypeWarning, eventTTLRestarted, fmt.Sprintf(
				"spec.ttl of %s counts from %s, when a value was set that had already run out: the Cluster is deleted at %s",
				ttl, start.UTC().Format(time.RFC3339), expires.UTC().Format(time.RFC3339)))
		}
	}
	if time.Now().Before(expires) {
		p.queue.AddAfter(p.key, time.Until(expires))
		return false, nil
	}
	// Only as it is in the cache, so that a ttl that has just been extended wins.
	if err := clusters.DeleteUnchanged(ctx, p.object); err != nil {
		return false, err
	}
	p.workspace.RecordEvent(ctx, p.ownerReference(), corev1.EventTypeNormal, v1alpha1.ReasonExpired, fmt.Sprintf("spec.ttl of %s has run out", ttl))
	return true, nil
}
