package clusters

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// eventTTLRestarted is the reason of the Event for a ttl that counts from its change.
const eventTTLRestarted = "TTLRestarted"

// ttlStart returns the time from which a Cluster's ttl counts, and the annotation that has to remember that, if any.
//
// A ttl counts from the Cluster's creation. But a changed ttl that has already run out counts from when the provider
// first sees it, so that a change of the spec never deletes a cluster at once. Later values count from then too.
func ttlStart(cluster *v1alpha1.Cluster, now time.Time) (start time.Time, annotation string) {
	created := cluster.CreationTimestamp.Time
	if cluster.Spec.TTL == nil || cluster.Generation <= 1 {
		return created, ""
	}
	ttl := cluster.Spec.TTL.Duration
	notedTTL, notedStart, _ := strings.Cut(cluster.Annotations[v1alpha1.TTLStartAnnotation], " from ")
	start, err := time.Parse(time.RFC3339, notedStart)
	if err != nil || start.Before(created) { // a start before the creation was copied from another object's manifest
		start, notedTTL = created, ""
	}
	if notedTTL != ttl.String() && !now.Before(start.Add(ttl)) {
		start = now.Truncate(time.Second)
	}
	return start, ttl.String() + " from " + start.UTC().Format(time.RFC3339)
}

// reconcileTTL sets status.expiresAt, and deletes a Cluster whose ttl has run out. Its finalizer does the rest.
func reconcileTTL(ctx context.Context, s *scope.Scope) (err error) {
	s.Status.ExpiresAt = nil
	start, annotation := ttlStart(s.Cluster, time.Now())
	if annotation == "" {
		s.Cluster, err = objects.RemoveAnnotation(ctx, s.Client(), s.Cluster, v1alpha1.TTLStartAnnotation)
	}
	if err != nil || s.Cluster.Spec.TTL == nil {
		return err
	}
	ttl := s.Cluster.Spec.TTL.Duration
	expires := start.Add(ttl).Truncate(time.Second)
	s.Status.ExpiresAt = new(metav1.NewTime(expires))

	if annotation != s.Cluster.Annotations[v1alpha1.TTLStartAnnotation] {
		patch := objects.Metadata{Annotations: map[string]string{v1alpha1.TTLStartAnnotation: annotation}}
		if err := s.PatchMetadata(ctx, patch); err != nil {
			return err
		}
		if start.After(s.Cluster.CreationTimestamp.Time) {
			s.Workspace.RecordEvent(ctx, s.OwnerRef(), corev1.EventTypeWarning, eventTTLRestarted, fmt.Sprintf(
				"spec.ttl of %s counts from %s, when a value was set that had already run out: "+
					"the Cluster is deleted at %s",
				ttl, start.UTC().Format(time.RFC3339), expires.UTC().Format(time.RFC3339)))
		}
	}
	if time.Now().Before(expires) {
		s.RequeueAfter(time.Until(expires))
		return nil
	}
	// The cached resource version is a precondition, so that a Cluster whose ttl has just been extended is not deleted.
	if err := s.Client().DeleteUnchanged(ctx, s.Cluster); err != nil {
		return err
	}
	s.Workspace.RecordEvent(ctx, s.OwnerRef(), corev1.EventTypeNormal, v1alpha1.ReasonExpired,
		fmt.Sprintf("spec.ttl of %s has run out", ttl))
	return reconcile.Waiting("", "the deletion requeues the Cluster")
}

// checkTTLPolicy returns a refusal if a Policy does not allow spec.ttl. A cluster that was created before the limit is
// exempt.
func checkTTLPolicy(s *scope.Scope) error {
	maxTTL, limit := s.Limits.TTL()
	switch ttl := s.Cluster.Spec.TTL; {
	case maxTTL == 0 || (ttl != nil && ttl.Duration <= maxTTL):
	case s.Record == nil:
		return policies.Refusal("%s: set spec.ttl to no more", limit)
	case s.Record.Policy.TTLBounded:
		return policies.Refusal("%s: the cluster is switched off at that age, and keeps its data", limit)
	}
	return nil
}
