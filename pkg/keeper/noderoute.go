package keeper

import (
	"cmp"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/nodes/join"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/images"
)

// nodeServer serves the sockets of the cluster's node port.
func (k *keeper) nodeServer() *http.Server {
	return passedServer(k.handleNode, &k.tally.node, k.nodeCertificate)
}

// nodeCertificate is for the names by which agents, their own load balancers and pods dial.
func (k *keeper) nodeCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	keys, err := k.loadKeys()
	if err != nil {
		return nil, err
	}
	cluster, _ := k.desired.Get()
	return k.servingNodes.Get(keys.ServerCA, "slipway-keeper", append(serverNames(cluster), "127.0.0.1", "::1", "localhost"), cluster.CertificateLifetime)
}

func serverNames(cluster *state.Cluster) []string {
	services, _ := netip.ParsePrefix(cluster.Network.ServiceCIDR) // the schema lets only a range through
	return slices.Concat([]string{
		cluster.Nodes.Endpoint.Addr().String(), services.Addr().Next().String(),
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + cluster.Network.DNSDomain,
	}, cluster.ServerNames)
}

// posesAsServer reports whether a kubelet's certificate, which k3s signs for whatever name and addresses are
// asked for, would be trusted by the cluster's clients.
func posesAsServer(r *http.Request, cluster *state.Cluster) bool {
	name, own := strings.ToLower(r.Header.Get(k3s.NodeNameHeader)), serverNames(cluster)
	return (name != "" && len(validation.IsDNS1123Subdomain(name)) > 0) || slices.Contains(own, name) ||
		slices.ContainsFunc(strings.Split(r.Header.Get(k3s.NodeAddressHeader), ","), func(text string) bool {
			address := net.ParseIP(text) // as k3s reads it
			return address != nil && slices.ContainsFunc(own, func(other string) bool { return address.Equal(net.ParseIP(other)) })
		})
}

func (k *keeper) handleNode(w http.ResponseWriter, r *http.Request) {
	who := keeperlink.Caller{Address: throttle.Peer(r.RemoteAddr)}
	r, leave := k.admit(w, r, &k.nodeGate, who)
	if leave == nil {
		return
	}
	defer leave()
	keys, _ := k.keys.Get() // the handshake has needed them
	cluster, _ := k.desired.Get()
	path := r.URL.Path
	toSupervisor, toMirror := strings.HasPrefix(path, k3s.SupervisorPrefix), strings.HasPrefix(path, images.Prefix)
	if subject := certified(r, keys); subject != nil {
		who.User, who.Groups = subject.Subject.CommonName, subject.Subject.Organization
	} else if token := join.Token(relay.Token(r)); toSupervisor && k.joins(token, cluster, r.Header.Get(k3s.NodeNameHeader)) {
		who.User, who.Groups = token.User(), []string{k3s.JoinGroup}
	}
	if who.User != "" {
		throttle.LoggedIn(r)
	}
	switch {
	case path == k3s.CACertsPath:
		w.Header().Set("Content-Type", "text/plain")
		fmt.Fprint(w, keys.ServerCA.Cert)
	case toSupervisor && !k3s.IsJoinPath(path):
		apistatus.Write(w, apistatus.New(http.StatusForbidden, metav1.StatusReasonForbidden, "of k3s's own paths, only those that join a node are served"))
	case (toSupervisor || toMirror) && who.User == "":
		apistatus.Write(w, cmp.Or(k.gate.failures.Count(who.Address),
			apierrors.NewUnauthorized("this join token has expired, was revoked, or is another cluster's or another machine's: get a new one")))
	case toMirror:
		k.images.ServeHTTP(w, r)
	case toSupervisor && posesAsServer(r, cluster):
		apistatus.Write(w, apierrors.NewBadRequest("a node's name has to be a DNS name, and neither that nor its address can be its cluster's"))
	case who.User == "" && cluster.APIServer.OIDC != nil && !k.gate.admits(who.Address) && k.tokens.Check(r.Context(), relay.Token(r), keys.ServiceAccountKey, nil) != nil:
		apistatus.Write(w, apistatus.New(http.StatusForbidden, metav1.StatusReasonForbidden, "from outside spec.adminAccess, the node port takes only the cluster's own tokens"))
	case path == k3s.APIServersPath:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode([]netip.AddrPort{cluster.Nodes.Endpoint}) //nolint:errchkjson // the agent may have gone
	default:
		// An agent drops its connections anyway when its tunnel ends, so a roll does not wait for its watches.
		k.forward(w, r, who, way{supervisor: toSupervisor, patient: who.User == ""})
	}
}

// certified returns the caller's certificate, if the cluster has issued it. Any other counts as none: an
// agent whose certificate has expired sends its token too.
func certified(r *http.Request, keys *state.Keys) *x509.Certificate {
	if len(r.TLS.PeerCertificates) == 0 {
		return nil
	}
	leaf := r.TLS.PeerCertificates[0]
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: keys.ClientCA.Pool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}); err != nil {
		return nil
	}
	return leaf
}

// joins reports whether a token is a JoinToken's, or that of the pool's machine with this name. The
// apiserver never hears of either, so neither opens anything else.
func (k *keeper) joins(token join.Token, cluster *state.Cluster, nodeName string) bool {
	matches := func(listed state.JoinToken) bool {
		return subtle.ConstantTimeCompare([]byte(listed.SHA256), []byte(token.SHA256())) == 1 && time.Now().Before(listed.Expires)
	}
	if !token.WellFormed() {
		return false
	} else if slices.ContainsFunc(cluster.Nodes.Tokens, matches) {
		return true
	}
	machines, _, _ := k.host.Machines().List(cluster.ID) // the provider logs a file that cannot be read
	return slices.ContainsFunc(machines, func(m *state.Machine) bool { return matches(m.Token) && (nodeName == "" || nodeName == m.Name) })
}
