package scope

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"

	"k8s.io/apimachinery/pkg/api/meta"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// trueReasons has each condition of a Cluster, with the reasons for which it is True.
var trueReasons = map[string][]string{
	v1alpha1.ConditionReady:              {v1alpha1.ReasonServing, v1alpha1.ReasonAsleep, v1alpha1.ReasonWaking},
	v1alpha1.ConditionKubeconfigReady:    {v1alpha1.ReasonIssued},
	v1alpha1.ConditionMounted:            {v1alpha1.ReasonMounted},
	v1alpha1.ConditionSecretsReady:       {v1alpha1.ReasonStoreValid, v1alpha1.ReasonIdle},
	v1alpha1.ConditionUpToDate:           {v1alpha1.ReasonCurrent},
	v1alpha1.ConditionPlaced:             {v1alpha1.ReasonPlaced},
	v1alpha1.ConditionWithinPolicy:       {v1alpha1.ReasonAllowed},
	v1alpha1.ConditionNearLimit:          {v1alpha1.ReasonAlmostFull, v1alpha1.ReasonLimitReached},
	v1alpha1.ConditionAddonsReady:        {v1alpha1.ReasonApplied},
	v1alpha1.ConditionTemplateReady:      {v1alpha1.ReasonApplied},
	v1alpha1.ConditionRestored:           {v1alpha1.ReasonRestored},
	v1alpha1.ConditionSnapshotsScheduled: {v1alpha1.ReasonScheduled},
}

// summarized are the conditions that decide whether a Cluster is Stalled or Reconciling. The mount, secrets and add-ons
// are on by default, and a host may be unable to offer them, so they do not hold a deployment up.
var summarized = []string{
	v1alpha1.ConditionReady,
	v1alpha1.ConditionUpToDate,
	v1alpha1.ConditionRestored,
	v1alpha1.ConditionTemplateReady,
	v1alpha1.ConditionKubeconfigReady,
	v1alpha1.ConditionSnapshotsScheduled,
}

// SetCondition sets one of the Cluster's conditions. The zero State leaves it as it is.
func (s *Scope) SetCondition(conditionType string, state conditions.State) {
	conditions.Set(&s.Status.Conditions, s.Cluster, conditionType, state, trueReasons[conditionType]...)
}

// RemoveCondition removes one of the Cluster's conditions.
func (s *Scope) RemoveCondition(conditionType string) {
	meta.RemoveStatusCondition(&s.Status.Conditions, conditionType)
}

// NotReady sets the phase, and sets the Ready condition to the reason that err carries. It returns err.
func (s *Scope) NotReady(phase v1alpha1.ClusterPhase, err error) error {
	s.Status.Phase, s.StatusKnown = phase, true
	s.SetCondition(v1alpha1.ConditionReady, reconcile.StateOf(err))
	return err
}

// HostError is NotReady for a failure of the host. The tenant learns which action failed, but none of the host's paths.
// It returns nil and reconcile.ErrRetry unchanged, because they are not failures.
func (s *Scope) HostError(action string, err error) error {
	if err == nil || errors.Is(err, reconcile.ErrRetry) {
		return err
	}
	s.hostFailed = true
	phase := cmp.Or(s.Status.Phase, v1alpha1.ClusterPending)
	if phase == v1alpha1.ClusterReady {
		phase = v1alpha1.ClusterUnavailable
	}
	wrapped := fmt.Errorf("%s: %w", action, err)
	if errors.Is(err, postgres.ErrUnavailable) {
		return s.NotReady(phase, reconcile.Failed(wrapped, v1alpha1.ReasonDatastoreUnavailable,
			"%s", postgres.TenantMessage(err)))
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		action += " (" + errno.Error() + ")"
	}
	return s.NotReady(phase, reconcile.Failed(wrapped, v1alpha1.ReasonHostError,
		"the host could not %s: ask its operator to read the provider's log", action))
}

// UpdateStatus writes Status if it is known and has changed, with an Event for each new reason.
func (s *Scope) UpdateStatus(ctx context.Context) (err error) {
	if !s.StatusKnown {
		return nil
	}
	if !s.hostFailed {
		s.Status.ObservedGeneration = s.Cluster.Generation
	}
	// A control plane that has served is expected to come back. One that never has probably has a bad setting.
	var alsoStalled []string
	if s.Status.Phase == v1alpha1.ClusterProvisioning {
		alsoStalled = []string{v1alpha1.ReasonControlPlaneFailed}
	}
	conditions.Summarize(&s.Status.Conditions, s.Cluster, summarized, alsoStalled...)

	before, next := s.Cluster.Status, *s.Cluster
	next.Status = s.Status
	if s.Cluster, err = objects.UpdateStatus(ctx, s.Client(), s.Cluster, &next); err != nil {
		return err
	}
	objects.RecordConditionEvents(ctx, s.Workspace, s.OwnerRef(), before.Conditions, s.Status.Conditions)
	return nil
}
