package clusters

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// NodeRoutes is what the operator gives the clusters that have nodes.
type NodeRoutes struct {
	// Address is what they advertise. Without it, no cluster gains a route.
	Address             netip.Addr
	FirstPort, LastPort uint16
	// Manifests is the path of the add-ons'.
	Manifests string
}

// desireNodes gives a cluster a node route with its first pool or join token. It keeps that, as nodes
// outlive their tokens.
func (p *pass) desireNodes(ctx context.Context, next *state.Cluster) error {
	have, spec, routes := p.config.KCP.Cache.Nodes(p.key), p.object.Spec, p.config.Nodes
	nodes := state.Nodes{
		Endpoint: next.Nodes.Endpoint, Manifests: next.Nodes.Manifests, Access: ranges(next.Access.NodeAccess),
		CNI: spec.Networking.CNI, KubeProxy: spec.KubeProxy, Addons: *spec.Addons.DeepCopy(),
		Pools: slices.ContainsFunc(have.Pools, func(pool *v1alpha1.NodePool) bool {
			return reconcile.StateOf(objects.CheckOwner(pool, p.key.Name, p.object)).Reason == ""
		}),
	}
	for _, token := range have.Tokens {
		if listed, counts := p.listing(token); counts {
			nodes.Tokens = append(nodes.Tokens, listed)
		}
	}
	switch {
	case !nodes.Endpoint.IsValid() && !nodes.Pools && len(nodes.Tokens) == 0:
		return nil
	case routes.Address.IsValid():
		port, err := p.leasePort(ctx, next.ID, nodes.Endpoint.Port())
		if err != nil {
			return err
		} else if port == 0 {
			p.noRoute = fmt.Sprintf("the host has no free port from %d to %d: ask its operator for more --node-ports", routes.FirstPort, routes.LastPort)
			return nil
		}
		nodes.Endpoint, nodes.Manifests = netip.AddrPortFrom(routes.Address, port), routes.Manifests
	case !nodes.Endpoint.IsValid():
		p.noRoute = "this installation takes no nodes: ask its operator for --node-address or --local-nodes"
		return nil
	}
	next.Nodes, next.Controllers.ForNodes, next.Controllers.ServiceLB = nodes, true, spec.Addons.ServiceLB
	return nil
}

// leasePort returns the cluster's node port, or zero if none is free. It prefers had, the port of last time.
func (p *pass) leasePort(ctx context.Context, id state.ID, had uint16) (uint16, error) {
	dir, routes := p.records.dir, p.config.Nodes
	lease := func(port uint16) (granted bool, err error) {
		if p.config.Hosts.MultiHost() { // every host's front then opens it
			return p.config.Hosts.Claim(ctx, hosts.Claim{Port: port, Holder: p.object.UID})
		} else if err = dir.NodePorts().Lease(port, id); errors.Is(err, os.ErrExist) {
			return false, nil
		}
		return true, err
	}
	if had != 0 { // its folder may have come back from a backup, and its port have gone to another
		if granted, err := lease(had); granted || err != nil {
			return had, err
		}
	}
	leases, err := dir.NodePorts().List()
	if err != nil {
		return 0, err
	}
	for port, holder := range leases {
		if holder == id {
			return port, nil
		}
	}
	// From a random one on, so that two instances on a machine, or a cluster and its successor, seldom meet.
	count := int(routes.LastPort-routes.FirstPort) + 1
	start := rand.N(count) //nolint:gosec // no secret
	for i := range count {
		port := routes.FirstPort + uint16((start+i)%count) //nolint:gosec // it is under count
		if leases[port] != "" {
			continue
		}
		trial, err := (&net.ListenConfig{}).Listen(ctx, "tcp", fmt.Sprint(":", port))
		if err != nil {
			continue
		}
		trial.Close()
		if granted, err := lease(port); granted || err != nil {
			return port, err
		}
	}
	return 0, nil
}

// describeNodes fills in the status of the node route and the add-ons, and tells the cluster's fleet what it has seen.
func (p *pass) describeNodes(keeper keeperlink.Status) error {
	view := nodepools.View{Record: p.record, Keeper: keeper, NoRoute: p.noRoute}
	p.status.NodeEndpoint = ""
	switch endpoint := p.record.Nodes.Endpoint; {
	case p.noRoute != "":
		p.setCondition(v1alpha1.ConditionAddonsReady, verdict{v1alpha1.ReasonNoNodeRoute, p.noRoute})
	case !endpoint.IsValid():
		view = nodepools.View{}
		meta.RemoveStatusCondition(&p.status.Conditions, v1alpha1.ConditionAddonsReady)
	default:
		p.status.NodeEndpoint = "https://" + endpoint.String()
		v := verdict{keeper.Addons.Reason, keeper.Addons.Message}
		// They stay as they are while the cluster sleeps.
		if v.Reason == "" && !meta.IsStatusConditionTrue(p.status.Conditions, v1alpha1.ConditionAddonsReady) {
			v = verdict{v1alpha1.ReasonStarting, "they are applied once a control plane for nodes serves"}
		}
		p.setCondition(v1alpha1.ConditionAddonsReady, v)
	}
	p.config.Fleets.Observe(p.key, view)
	if p.noRoute != "" && p.config.Nodes.Address.IsValid() {
		return errWaiting // for a port
	}
	return nil
}
