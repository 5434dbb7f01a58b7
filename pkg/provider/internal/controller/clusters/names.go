package clusters

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
)

// Names is how users reach a host.
type Names struct {
	state.Host
	// Port is the front's public port.
	Port string
}

// endpoint returns the direct route's URL, and the server name that picks the cluster there.
func (n *Names) endpoint(id state.ID) (url, serverName string) {
	if n.Domain == "" {
		return n.FrontURL(), string(id) + "." + state.DefaultDomain
	}
	serverName = string(id) + "." + n.Domain
	return "https://" + net.JoinHostPort(serverName, n.Port), serverName
}

// FrontURL returns the URL of the virtual apiserver.
func (n *Names) FrontURL() string { return "https://" + net.JoinHostPort(n.PublicHost, n.Port) }

func (n *Names) virtualURL(owner state.Owner) string {
	return n.FrontURL() + v1alpha1.ClusterURLPath(owner.LogicalCluster, owner.Name)
}

// aliases gives each DNS name of spec.tlsSANs to the first cluster that asks for it.
type aliases struct {
	dir   state.Dir
	names *Names

	mu     sync.Mutex
	holder map[string]state.ID
}

// assign makes wanted a cluster's only aliases, and returns those that it got. An address is nobody's.
func (a *aliases) assign(id state.ID, wanted []string) (granted []string, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.holder == nil {
		a.holder = map[string]state.ID{}
	}
	maps.DeleteFunc(a.holder, func(name string, holder state.ID) bool {
		dropped := holder == id && !slices.Contains(wanted, name)
		if dropped {
			err = errors.Join(err, a.dir.Names().Unbind(state.Name(name), id))
		}
		return dropped
	})
	for _, name := range wanted {
		if net.ParseIP(name) == nil {
			if holder, taken := a.holder[name]; a.names.Reserves(name) || (taken && holder != id) {
				continue
			}
			a.holder[name] = id
			err = errors.Join(err, a.dir.Names().Bind(state.Name(name), id))
		}
		granted = append(granted, name)
	}
	return granted, err
}

// serverNames returns what a cluster's certificate is for. The default name stays, for the
// kubeconfigs from before a domain was set.
func (p *pass) serverNames(ctx context.Context, id state.ID) ([]string, error) {
	wanted, claimErr := p.claimNames(ctx)
	granted, err := p.records.aliases.assign(id, wanted)
	err = errors.Join(claimErr, err)
	_, own := p.config.Names.endpoint(id)
	return append(slices.Compact([]string{string(id) + "." + state.DefaultDomain, own}), granted...), err
}

// claimNames returns those of spec.tlsSANs that no cluster on another host has.
func (p *pass) claimNames(ctx context.Context) (names []string, err error) {
	asked := p.object.Spec.TLSSANs
	if p.record != nil && slices.ContainsFunc(p.record.ServerNames, func(name string) bool { return !p.config.Names.Reserves(name) && !slices.Contains(asked, name) }) {
		err = p.config.Hosts.Unclaim(p.object.UID, func(c hosts.Claim) bool { return c.Name != "" && !slices.Contains(asked, c.Name) })
	}
	for _, name := range asked {
		granted, failure := true, error(nil)
		if net.ParseIP(name) == nil && !p.config.Names.Reserves(name) {
			granted, failure = p.config.Hosts.Claim(ctx, hosts.Claim{Name: name, Holder: p.object.UID})
		}
		err = errors.Join(err, failure)
		if granted {
			names = append(names, name)
		}
	}
	return names, err
}

// refusedName returns a name of spec.tlsSANs that the cluster did not get, if there is one.
func (p *pass) refusedName() string {
	for _, name := range p.object.Spec.TLSSANs {
		if !slices.Contains(p.record.ServerNames, name) {
			return name
		}
	}
	return ""
}
