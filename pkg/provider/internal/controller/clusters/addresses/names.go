// Package addresses allocates what clients reach a cluster by: its TLS server names, and its node port.
package addresses

import (
	"context"
	"errors"
	"net"
	"slices"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// ServerNames claims the names of spec.tlsSANs, and returns all the names that a cluster's certificate is for. The
// default name is always among them, for kubeconfigs from before the operator set a domain.
func ServerNames(ctx context.Context, s *scope.Scope, id state.ID) ([]string, error) {
	claimed, claimErr := claimNames(ctx, s)
	granted, err := s.Host.Store.Aliases.Assign(id, claimed)
	own := slices.Compact([]string{string(id) + "." + state.DefaultDomain, s.Host.ServerName(id)})
	return append(own, granted...), errors.Join(claimErr, err)
}

// claimNames returns the names of spec.tlsSANs that no cluster on another host has.
func claimNames(ctx context.Context, s *scope.Scope) (claimed []string, err error) {
	wanted, self := s.Cluster.Spec.TLSSANs, &s.Host.Self
	isDropped := func(name string) bool {
		return name != "" && !self.IsReservedName(name) && !slices.Contains(wanted, name)
	}
	if s.Record != nil && slices.ContainsFunc(s.Record.ServerNames, isDropped) {
		err = s.Host.Registry.Unclaim(s.Cluster.UID, func(claim hosts.Claim) bool { return isDropped(claim.Name) })
	}
	for _, name := range wanted {
		if net.ParseIP(name) == nil && !self.IsReservedName(name) {
			granted, claimErr := s.Host.Registry.Claim(ctx, hosts.Claim{Name: name, Holder: s.Cluster.UID})
			err = errors.Join(err, claimErr)
			if !granted {
				continue
			}
		}
		claimed = append(claimed, name)
	}
	return claimed, err
}

// CheckNames returns an error if the cluster did not get a name of spec.tlsSANs.
func CheckNames(s *scope.Scope) error {
	for _, name := range s.Cluster.Spec.TLSSANs {
		if !slices.Contains(s.Record.ServerNames, name) {
			return reconcile.Polling(v1alpha1.ReasonNameTaken,
				"%s is the operator's or another cluster's: remove it from spec.tlsSANs", name)
		}
	}
	return nil
}
