package nodepools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/workload"
)

const (
	// drainTimeout ends the drain of a machine that a user has deleted, and cancels that of one that is only unneeded.
	drainTimeout = 10 * time.Minute
	// cordonGrace is the delay between the cordon and the evictions. The scheduler may still bind a pod for which it
	// chose the node just before the cordon.
	cordonGrace        = time.Second
	evictRetryInterval = 2 * time.Second
	// terminationSlack is how long a pod is waited for after its grace period has ended.
	terminationSlack = 30 * time.Second
)

// drainNodes takes the next step for each Draining machine. It evicts a node's pods only in a later reconciliation than
// the one that cordoned it, so that it has listed the pods since the cordon.
func drainNodes(ctx context.Context, s *scope) (err error) {
	for _, m := range filter(s.machines, isDraining) {
		switch {
		case m.drainCancelled:
			err = errors.Join(err, cancelDrain(ctx, s, m))
		case m.node == nil || isHeldByVolume(m):
		case !m.node.Spec.Unschedulable:
			err = errors.Join(err, s.worker.client.SetCordoned(ctx, m.Name, true))
		case m.podsUnknown: // it would seem empty
			s.requeueAfter(evictRetryInterval)
		case s.elapsedOrRequeue(m.Since, cordonGrace):
			err = errors.Join(err, evictPods(ctx, s, m))
		}
	}
	return err
}

func cancelDrain(ctx context.Context, s *scope, m *machine) error {
	err := s.worker.client.SetCordoned(ctx, m.Name, false)
	if err == nil {
		s.setPhase(m, v1alpha1.ClaimReady, readyMessage)
	}
	return err
}

// evictPods evicts a node's pods, and terminates its machine once the tenant's have gone. It does not wait for add-ons.
func evictPods(ctx context.Context, s *scope, m *machine) (err error) {
	why, _, _ := strings.Cut(m.Message, ";")
	message := why
	for _, pod := range m.pods {
		if pod.DeletionTimestamp != nil || workload.IsDaemon(pod) {
			continue
		}
		evictErr := s.worker.client.Evict(ctx, pod)
		if apierrors.IsTooManyRequests(evictErr) {
			message = fmt.Sprintf("%s; a disruption budget keeps the pod %s/%s", why, pod.Namespace, pod.Name)
			s.requeueAfter(evictRetryInterval)
			continue
		}
		err = cmp.Or(err, evictErr)
	}

	for _, pod := range filter(m.pods, s.observed.IsTenantPod) {
		if pod.DeletionTimestamp == nil || !s.elapsedOrRequeue(pod.DeletionTimestamp.Time, terminationSlack) {
			s.setPhase(m, m.Phase, message)
			return err
		}
	}
	s.terminate(m, why)
	return err
}
