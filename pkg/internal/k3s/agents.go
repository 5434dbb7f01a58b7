package k3s

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

// What an agent asks its server for.
const (
	SupervisorPrefix = "/v1-k3s/"
	CACertsPath      = "/cacerts"
	ConfigPath       = SupervisorPrefix + "config"
	APIServersPath   = SupervisorPrefix + "apiservers"
	TunnelPath       = SupervisorPrefix + "connect"
	// NodeNameHeader names the node that a certificate is asked for.
	NodeNameHeader = "K3s-Node-Name"
	// NodeAddressHeader lists its addresses.
	NodeAddressHeader = "K3s-Node-Ip"
	// JoinGroup is all that the supervisor asks of a machine that joins.
	JoinGroup = "system:bootstrappers"
)

// joinPaths leave out those that hand out the cluster's keys, or change them.
var joinPaths = []string{
	"config", "readyz", "apiservers", "connect", "client-ca.crt", "server-ca.crt",
	"serving-kubelet.crt", "client-kubelet.crt", "client-kube-proxy.crt", "client-k3s-controller.crt",
}

// IsJoinPath reports whether an agent needs a path of the supervisor.
func IsJoinPath(path string) bool {
	rest, ok := strings.CutPrefix(path, SupervisorPrefix)
	return ok && slices.Contains(joinPaths, rest)
}

// AgentConfig puts a cluster's settings into the supervisor's answer for ConfigPath. The slot cannot be
// started with them: it would look for a node's programs.
func AgentConfig(resp *http.Response, nodes state.Nodes) error {
	defer resp.Body.Close()
	var config map[string]json.RawMessage
	if err := json.NewDecoder(resp.Body).Decode(&config); err != nil {
		return err
	} else if config == nil {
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
