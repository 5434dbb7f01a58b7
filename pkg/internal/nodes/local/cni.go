package local

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/files/envfile"
)

// k3s's Flannel needs a CNI plugin that only k3s's releases carry. On a local node, slipway runs as that plugin: it
// passes the node's subnet on to the bridge plugin.
const (
	cniName    = "flannel"
	subnetFile = "/run/flannel/subnet.env"
)

// runCNI acts as the flannel CNI plugin, by executing the bridge plugin. It returns only if it fails.
func runCNI() error {
	subnetEnv, err := awaitSubnetFile()
	if err != nil {
		return err
	}
	config, err := bridgePluginConfig(os.Stdin, subnetEnv)
	if err != nil {
		return err
	}

	// The bridge plugin replaces this process, and reads its config from its standard input.
	fd, err := unix.MemfdCreate("config", 0)
	if err != nil {
		return err
	}
	_, err = unix.Pwrite(fd, config, 0)
	if err := errors.Join(err, unix.Dup3(fd, 0, 0)); err != nil {
		return err
	}
	return syscall.Exec(binDir+"/bridge", []string{"bridge"}, os.Environ())
}

// awaitSubnetFile waits for subnetFile, which Flannel writes a moment after the node is Ready. If the plugin failed
// instead, the kubelet would back off for much longer.
func awaitSubnetFile() ([]byte, error) {
	for start := time.Now(); time.Since(start) < 30*time.Second; time.Sleep(20 * time.Millisecond) {
		if content, _ := os.ReadFile(subnetFile); len(content) > 0 {
			return content, nil
		}
	}
	return nil, errors.New("there is no " + subnetFile + " yet")
}

// bridgePluginConfig adds the bridge plugin's settings to the CNI config that the container runtime has sent.
func bridgePluginConfig(sent io.Reader, subnetEnv []byte) ([]byte, error) {
	var config map[string]json.RawMessage
	if err := json.NewDecoder(sent).Decode(&config); err != nil {
		return nil, err
	}
	flannel, err := envfile.Values(subnetEnv)
	if err != nil {
		return nil, err
	}
	// FLANNEL_SUBNET has the bridge's own address in it. If it is invalid, the bridge plugin says so.
	subnet, _ := netip.ParsePrefix(flannel["FLANNEL_SUBNET"])
	settings := fmt.Appendf(nil, `{
		"type": "bridge", "isDefaultGateway": true, "hairpinMode": true, "forceAddress": true, "mtu": %s,
		"ipam": {"type": "host-local", "ranges": [[{"subnet": %q}]], "routes": [{"dst": %q}]}
	}`, flannel["FLANNEL_MTU"], subnet.Masked(), flannel["FLANNEL_NETWORK"])
	if err := json.Unmarshal(settings, &config); err != nil {
		return nil, err
	}
	return json.Marshal(config)
}
