package addresses

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/desired"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// ApplyNodeRoute gives next a node route when the cluster gets its first NodePool or JoinToken. The route stays after
// that, because nodes outlive their tokens. If the cluster cannot have one, it sets s.NodeRouteErr.
func ApplyNodeRoute(ctx context.Context, s *scope.Scope, next *state.Cluster, tokens []state.JoinToken) error {
	spec, settings := s.Cluster.Spec, s.Host.Nodes
	nodes := state.Nodes{
		Endpoint:  next.Nodes.Endpoint,
		Manifests: next.Nodes.Manifests,
		Access:    desired.Prefixes(next.Access.NodeAccess),
		Tokens:    tokens,
		CNI:       spec.Networking.CNI,
		KubeProxy: spec.KubeProxy,
		Addons:    *spec.Addons.DeepCopy(),
		Pools: slices.ContainsFunc(s.Host.KCP.Cache.Nodes(s.Key).Pools, func(pool *v1alpha1.NodePool) bool {
			return objects.CheckOwner(pool, s.Key.Name, s.Cluster) == nil
		}),
	}
	switch hasRoute := nodes.Endpoint.IsValid(); {
	case !hasRoute && !nodes.Pools && len(tokens) == 0:
		return nil
	case !hasRoute && !settings.Address.IsValid():
		s.NodeRouteErr = reconcile.Stalled(v1alpha1.ReasonNoNodeRoute,
			"this installation takes no nodes: ask its operator for --node-address or --local-nodes")
		return nil
	case settings.Address.IsValid():
		port, err := claimPort(ctx, s, next.ID, nodes.Endpoint.Port())
		if err != nil {
			return err
		}
		if port == 0 {
			s.NodeRouteErr = reconcile.Polling(v1alpha1.ReasonNoNodeRoute,
				"the host has no free port from %d to %d: ask its operator for more --node-ports",
				settings.FirstPort, settings.LastPort)
			return nil
		}
		nodes.Endpoint = netip.AddrPortFrom(settings.Address, port)
		nodes.Manifests = settings.Manifests
	}
	next.Nodes = nodes
	next.Controllers.ForNodes, next.Controllers.ServiceLB = true, spec.Addons.ServiceLB
	return nil
}

// claimPort returns the cluster's node port, or zero if none is free. It prefers the previous one.
func claimPort(ctx context.Context, s *scope.Scope, id state.ID, previous uint16) (uint16, error) {
	claim := func(port uint16) (bool, error) {
		return s.Host.Registry.Claim(ctx, hosts.Claim{Port: port, Holder: s.Cluster.UID, ID: id})
	}
	// If the cluster's folder has come back from a backup, another cluster may have its port now.
	if previous != 0 {
		if granted, err := claim(previous); granted || err != nil {
			return previous, err
		}
	}
	holders, err := s.Host.Store.Dir.NodePorts().List()
	if err != nil {
		return 0, err
	}
	for port, holder := range holders {
		if holder == id {
			return port, nil
		}
	}
	// The ports are tried in random order, so that two instances on a machine, or a cluster and its successor, seldom
	// pick the same one.
	settings := s.Host.Nodes
	for _, offset := range rand.Perm(int(settings.LastPort-settings.FirstPort) + 1) {
		port := settings.FirstPort + uint16(offset) //nolint:gosec // the sum is at most LastPort
		if holders[port] != "" || !canListen(ctx, port) {
			continue
		}
		if granted, err := claim(port); granted || err != nil {
			return port, err
		}
	}
	return 0, nil
}

func canListen(ctx context.Context, port uint16) bool {
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", fmt.Sprint(":", port))
	return err == nil && listener.Close() == nil
}
