package k3s

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
	"slipway.dev/slipway/pkg/internal/state"
)

// The headers by which a trusted proxy names a user to the apiserver.
const (
	UserHeader  = "X-Remote-User"
	GroupHeader = "X-Remote-Group"
)

// requestHeaderName is the only certificate name that k3s takes those headers from.
const requestHeaderName = "system:auth-proxy"

// Each slot has a network of its own, so all keep the default ports.
const (
	kinePort              = 2379
	supervisorPort        = 6443
	apiServerPort         = 6444
	shimPort              = 6446
	controllerManagerPort = 10257
	schedulerPort         = 10259
)

// advertised is the address of the kubernetes Endpoints of a cluster with no node route. It may not be a loopback address and need
// not exist, so it is one that RFC 5737 sets aside.
const advertised = "192.0.2.1"

// environment holds nothing of the host's. Nobody can read k3s's heap profile, whose tables would grow to several MB.
func environment(cluster *state.Cluster) []string {
	const day = 24 * time.Hour
	days := (cmp.Or(cluster.CertificateLifetime, pki.Year) + day - 1) / day
	return []string{
		"HOME=" + sandbox.DataDir,
		fmt.Sprint("GOGC=", cmp.Or(cluster.Capacity.GCPercent, state.DefaultGCPercent)),
		"GODEBUG=memprofilerate=0",
		fmt.Sprintf("CATTLE_NEW_SIGNED_CERT_EXPIRATION_DAYS=%d", days),
	}
}

func inside(name string) string { return sandbox.DataDir + "/" + name }

// serverArgs joins each value to its flag, so that no value can be read as a flag.
func serverArgs(cluster *state.Cluster) []string {
	endpoint := cmp.Or(cluster.Nodes.Endpoint, netip.AddrPortFrom(netip.MustParseAddr(advertised), supervisorPort))
	return slices.Concat([]string{
		"server",
		"--disable-agent",
		"--rootless", // with no agent, this only moves /etc/rancher into the data folder
		"--data-dir=" + inside(dataDir),
		"--write-kubeconfig=" + inside("k3s.yaml"),
		"--token-file=" + inside(tokenFile),

		fmt.Sprintf("--datastore-endpoint=https://127.0.0.1:%d", kinePort),
		"--datastore-cafile=" + inside(kineCAFile),
		"--datastore-certfile=" + inside(kineCertFile),
		"--datastore-keyfile=" + inside(kineKeyFile),
		"--kube-apiserver-arg=encryption-provider-config=" + inside(encryptionFile),

		"--bind-address=127.0.0.1",
		"--node-ip=" + advertised,
		"--advertise-address=" + endpoint.Addr().String(),
		fmt.Sprint("--advertise-port=", endpoint.Port()),
		"--egress-selector-mode=cluster",
		"--cluster-cidr=" + cluster.Network.PodCIDR,
		"--service-cidr=" + cluster.Network.ServiceCIDR,
		"--cluster-domain=" + cluster.Network.DNSDomain,

		// These run on nodes, which AgentConfig tells otherwise, or outside the slot.
		"--flannel-backend=none",
		"--disable-cloud-controller",
		"--disable-helm-controller",
		"--disable-network-policy",

		"--kube-controller-manager-arg=flex-volume-plugin-dir=" + inside("flex"),
		// At its default rate, the controller manager spends seconds on its own service accounts.
		"--kube-controller-manager-arg=kube-api-qps=200",
		"--kube-controller-manager-arg=kube-api-burst=400",
	}, settingsArgs(cluster), controllerArgs(cluster.Controllers))
}
