package hosts

import (
	"context"
	"errors"
	"os"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// Single is the Registry of an installation with one host. That host owns everything, even while kcp is down.
type Single struct{ *member }

// Run implements Registry.
func (s *Single) Run(ctx context.Context, joined func()) error {
	countClusters := func(host string) int {
		if host != s.Name() {
			return 0
		}
		return s.config.Clusters()
	}
	return (&leaseRenewer{member: s.member, registry: s, countClusters: countClusters}).run(ctx, joined)
}

// MultiHost implements Registry.
func (*Single) MultiHost() bool { return false }

// LeaseValid implements Registry.
func (*Single) LeaseValid() bool { return true }

// OwnsKey implements Registry.
func (*Single) OwnsKey(string) bool { return true }

// OwnsCluster implements Registry.
func (*Single) OwnsCluster(kcpwatch.Key) bool { return true }

// PlacedElsewhere implements Registry.
func (*Single) PlacedElsewhere(state.ID) bool { return false }

// Phase implements Registry.
func (s *Single) Phase(host string) v1alpha1.HostPhase {
	if host != s.Name() {
		return ""
	}
	return v1alpha1.HostReady
}

// Choose implements Registry.
func (s *Single) Choose(needs Requirements) (string, error) {
	return choose(needs, []*v1alpha1.Host{s.self()})
}

// CheckMayStay implements Registry.
func (s *Single) CheckMayStay(_ string, selector labels.Set) error {
	return checkMayStay(s.self(), selector)
}

// Claim implements Registry. It grants every name, because the host's own index of names is then the only one.
func (s *Single) Claim(_ context.Context, claim Claim) (bool, error) {
	if claim.Port == 0 {
		return true, nil
	}
	err := s.config.Dir.NodePorts().Lease(claim.Port, claim.ID)
	if errors.Is(err, os.ErrExist) {
		return false, nil
	}
	return true, err
}

// Unclaim implements Registry. A port's lease ends with the cluster's folder.
func (*Single) Unclaim(types.UID, func(Claim) bool) error { return nil }

// self returns this host's object with an up-to-date status, whether or not kcp has that.
func (s *Single) self() *v1alpha1.Host {
	host := v1alpha1.Host{ObjectMeta: metav1.ObjectMeta{Name: s.Name(), Labels: s.config.Labels}}
	if stored := s.hosts.Get(s.Name()); stored != nil {
		host = *stored
	}
	host.Status = s.desiredStatus(s.config.Clusters())
	return &host
}
