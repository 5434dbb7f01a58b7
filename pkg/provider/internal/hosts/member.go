package hosts

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
)

// member is what Single and Multi have in common: this host's name, its Lease, and a cache of the Host objects.
type member struct {
	config     Config
	hostClient kube.Client[v1alpha1.Host]
	hosts      *kube.Cache[v1alpha1.Host]
	// onChange is called after a change of a Host that can affect placement.
	onChange func()
	// renewed is when the last successful renewal of the Lease began.
	renewed atomic.Pointer[time.Time]
}

func newMember(config Config, onChange func()) *member {
	m := &member{config: config, hostClient: kube.Hosts.On(config.KCP.ExportClient()), onChange: onChange}
	m.hosts = kube.NewCache(m.hostClient, m.hostChanged)
	return m
}

func (m *member) Name() string { return m.config.Self.Name }

func (m *member) CheckLease() error {
	renewed := m.renewed.Load()
	if renewed == nil {
		return errors.New("the host has no Lease yet: unless the provider has just started, " +
			"check that kcp answers, and that this release's slipway install has been run")
	}
	if age := time.Since(*renewed); age >= leaseDuration {
		return fmt.Errorf("the host's Lease has not been renewed for %s: "+
			"check that kcp answers, and accepts the provider's token", age.Round(time.Second))
	}
	return nil
}

// hostChanged requeues everything, unless only the Host's count of clusters has changed.
func (m *member) hostChanged(old, now *v1alpha1.Host) {
	if old != nil && now != nil && maps.Equal(old.Labels, now.Labels) && old.Spec == now.Spec {
		before := old.Status
		before.Clusters = now.Status.Clusters
		if equality.Semantic.DeepEqual(before, now.Status) {
			return
		}
	}
	m.onChange()
	m.config.KCP.EnqueueAll()
}

// desiredStatus returns what this host's status should be now.
func (m *member) desiredStatus(clusters int) v1alpha1.HostStatus {
	return v1alpha1.HostStatus{
		Phase:         v1alpha1.HostReady,
		PeerAddress:   m.config.Self.PeerAddress,
		Capacity:      m.config.Capacity,
		Datastores:    m.config.Datastores,
		Versions:      m.config.Versions(),
		Clusters:      int64(clusters),
		PostgresError: m.config.PostgresError(),
	}
}

func (m *member) updateStatus(ctx context.Context, host *v1alpha1.Host, status v1alpha1.HostStatus) error {
	status.Conditions = conditionsFor(host, status.Phase)
	if equality.Semantic.DeepEqual(host.Status, status) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	next := host.DeepCopy()
	next.Status = status
	next, err := m.hosts.Assume(m.hostClient.Update(ctx, next, "status"))
	if apierrors.IsConflict(err) { // the next renewal has the newer Host
		return nil
	}
	if err == nil {
		m.hostChanged(host, next)
	}
	return err
}

// conditionsFor returns a Host's conditions in a phase. They have no observedGeneration, because a lost host observes
// nothing.
func conditionsFor(host *v1alpha1.Host, phase v1alpha1.HostPhase) []metav1.Condition {
	ready := conditions.New(v1alpha1.ReasonServing, "the host renews its Lease")
	if phase != v1alpha1.HostReady {
		ready = conditions.New(v1alpha1.ReasonHostLost, "the host has stopped renewing its Lease")
	}
	all, unversioned := slices.Clone(host.Status.Conditions), &metav1.ObjectMeta{}
	conditions.Set(&all, unversioned, v1alpha1.ConditionReady, ready, v1alpha1.ReasonServing)
	conditions.Summarize(&all, unversioned, []string{v1alpha1.ConditionReady}, v1alpha1.ReasonHostLost)
	return all
}
