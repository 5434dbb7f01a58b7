package proxy

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/images"
)

// serveNodePaths decides what a caller on the node port may reach, and serves the paths that need no slot.
func (p *Proxy) serveNodePaths(w http.ResponseWriter, r *http.Request, next http.Handler) {
	req := stateOf(r)
	cluster := p.cfg.Desired()
	path := r.URL.Path
	anonymous := req.caller.User == ""
	toMirror := strings.HasPrefix(path, images.Prefix)

	switch {
	case path == k3s.CACertsPath:
		keys, _ := p.cfg.Lifecycle.Keys() // the handshake has loaded them
		w.Header().Set("Content-Type", "text/plain")
		fmt.Fprint(w, keys.ServerCA.Cert)
	case req.toSupervisor && !k3s.IsJoinPath(path):
		writeError(w, forbidden("of k3s's own paths, only those that join a node are served"))
	case anonymous && (req.toSupervisor || toMirror):
		writeError(w, p.auth.recordFailure(req.caller.Address,
			"this join token has expired, was revoked, or is another cluster's or another machine's: get a new one"))
	case toMirror:
		p.cfg.Images.ServeHTTP(w, r)
	case req.toSupervisor && impersonatesServer(r, cluster):
		writeError(w, apierrors.NewBadRequest(
			"a node's name must be a DNS name, and its name and address must differ from its cluster's"))
	case anonymous && p.bypassesAdminAccess(r, cluster):
		writeError(w, forbidden("from outside spec.adminAccess, the node port takes only the cluster's own tokens"))
	case path == k3s.APIServersPath:
		w.Header().Set("Content-Type", "application/json")
		endpoints := []netip.AddrPort{cluster.Nodes.Endpoint}
		_ = json.NewEncoder(w).Encode(endpoints) //nolint:errchkjson // the agent may have gone
	default:
		next.ServeHTTP(w, r)
	}
}

// bypassesAdminAccess reports whether a request on the node port could log in with an OIDC token from an address
// outside spec.adminAccess. The service account tokens of pods are accepted from there.
func (p *Proxy) bypassesAdminAccess(r *http.Request, cluster *state.Cluster) bool {
	if cluster.APIServer.OIDC == nil || p.adminGate.allows(stateOf(r).caller.Address) {
		return false
	}
	return p.auth.checkToken(r, nil) != nil
}

// impersonatesServer reports whether an agent asks for a kubelet certificate that the cluster's clients would trust as
// the apiserver's. k3s signs one for whatever name and addresses the agent asks for.
func impersonatesServer(r *http.Request, cluster *state.Cluster) bool {
	reserved := apiServerNames(cluster)
	name := strings.ToLower(r.Header.Get(k3s.NodeNameHeader))
	if slices.Contains(reserved, name) || (name != "" && len(validation.IsDNS1123Subdomain(name)) > 0) {
		return true
	}
	for text := range strings.SplitSeq(r.Header.Get(k3s.NodeAddressHeader), ",") {
		ip := net.ParseIP(text) // k3s parses it in the same way
		if ip != nil && slices.ContainsFunc(reserved, func(s string) bool { return ip.Equal(net.ParseIP(s)) }) {
			return true
		}
	}
	return false
}

// apiServerNames returns the names and addresses by which agents, pods and users dial the apiserver.
func apiServerNames(cluster *state.Cluster) []string {
	services, _ := netip.ParsePrefix(cluster.Network.ServiceCIDR) // the schema has validated it
	return append([]string{
		cluster.Nodes.Endpoint.Addr().String(), services.Addr().Next().String(),
		"kubernetes", "kubernetes.default", "kubernetes.default.svc",
		"kubernetes.default.svc." + cluster.Network.DNSDomain,
	}, cluster.ServerNames...)
}

// nodeServerNames returns the names in the node port's certificate. An agent dials it through a local load balancer.
func nodeServerNames(cluster *state.Cluster) []string {
	return append(apiServerNames(cluster), "127.0.0.1", "::1", "localhost")
}

// endTunnelOnRetire cancels an agent's tunnel when its slot is retired, so that the agent dials the next slot.
func endTunnelOnRetire(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if r.URL.Path == k3s.TunnelPath && stateOf(r).toSupervisor {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(stateOf(r).upstream.Retired, cancel)()
		r = r.WithContext(ctx)
	}
	next.ServeHTTP(w, r)
}
