package k3s

import (
	"bytes"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

// The paths that an agent requests from k3s's supervisor, which is the API through which k3s joins nodes.
const (
	SupervisorPrefix = "/v1-k3s/"
	CACertsPath      = "/cacerts"
	ConfigPath       = SupervisorPrefix + "config"
	APIServersPath   = SupervisorPrefix + "apiservers"
	TunnelPath       = SupervisorPrefix + "connect"
)

const (
	// NodeNameHeader names the node for which an agent requests a certificate.
	NodeNameHeader = "K3s-Node-Name"
	// NodeAddressHeader lists that node's addresses.
	NodeAddressHeader = "K3s-Node-Ip"
	// JoinGroup is the group that the supervisor requires of a machine that joins. It checks nothing else.
	JoinGroup = "system:bootstrappers"
)

// IsAgent reports whether a certificate's subject is one that k3s gives to the programs of a node.
func IsAgent(subject pkix.Name) bool {
	if strings.HasPrefix(subject.CommonName, "system:node:") {
		return slices.Equal(subject.Organization, []string{user.NodesGroup})
	}
	return len(subject.Organization) == 0 && (subject.CommonName == user.KubeProxy || subject.CommonName == agentUser)
}

// joinPaths is an allow list, because the supervisor also has paths that hand out or rotate the cluster's keys.
var joinPaths = []string{
	"config", "readyz", "apiservers", "connect", "client-ca.crt", "server-ca.crt",
	"serving-kubelet.crt", "client-kubelet.crt", "client-kube-proxy.crt", "client-k3s-controller.crt",
}

// IsJoinPath reports whether a path is one of the supervisor's that an agent needs.
func IsJoinPath(path string) bool {
	rest, ok := strings.CutPrefix(path, SupervisorPrefix)
	return ok && slices.Contains(joinPaths, rest)
}

// RewriteAgentConfig writes a cluster's node settings into the supervisor's response for ConfigPath. They cannot be
// flags of the slot, because k3s would then look for programs that only a node has.
func RewriteAgentConfig(resp *http.Response, nodes state.Nodes) error {
	defer resp.Body.Close()
	var config map[string]json.RawMessage
	if err := json.NewDecoder(resp.Body).Decode(&config); err != nil {
		return err
	}
	if config == nil {
		return errors.New("k3s's configuration for an agent is null")
	}

	if nodes.CNI != v1alpha1.CNINone {
		config["FlannelBackend"] = json.RawMessage(`"vxlan"`)
	}
	config["DisableNPC"] = strconv.AppendBool(nil, !nodes.Addons.NetworkPolicy)
	config["DisableServiceLB"] = strconv.AppendBool(nil, !nodes.Addons.ServiceLB)
	config["DisableKubeProxy"] = strconv.AppendBool(nil, nodes.KubeProxy.Mode == v1alpha1.ProxyDisabled)

	body, err := json.Marshal(config)
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	resp.Header.Del("Content-Length")
	return err
}
