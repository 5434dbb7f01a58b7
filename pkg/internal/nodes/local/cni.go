package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/pkg/internal/files/envfile"
)

// k3s's Flannel names a CNI program that only k3s's releases carry. On a local node slipway is that one: it
// hands the node's subnet to the bridge program.
const (
	cniName    = "flannel"
	subnetFile = "/run/flannel/subnet.env"
)

// runCNI returns only if it fails.
func runCNI() error {
	var config map[string]json.RawMessage // what the runtime has put in has to go on
	if err := json.NewDecoder(os.Stdin).Decode(&config); err != nil {
		return err
	}
	var raw []byte
	// Flannel writes it a moment after the node is Ready, and the kubelet waits long after a failure.
	if wait.PollUntilContextTimeout(context.Background(), 20*time.Millisecond, 30*time.Second, true, func(context.Context) (bool, error) {
		raw, _ = os.ReadFile(subnetFile)
		return len(raw) > 0, nil
	}) != nil {
		return errors.New("there is no " + subnetFile + " yet")
	}
	subnet, err := envfile.Values(raw)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(fmt.Appendf(nil,
		`{"type":"bridge","isDefaultGateway":true,"hairpinMode":true,"forceAddress":true,"mtu":%s,"ipam":{"type":"host-local","ranges":[[{"subnet":%q}]],"routes":[{"dst":%q}]}}`,
		subnet["FLANNEL_MTU"], masked(subnet["FLANNEL_SUBNET"]), subnet["FLANNEL_NETWORK"]), &config); err != nil {
		return err
	}
	fd, err := unix.MemfdCreate("config", 0)
	if err != nil {
		return err
	}
	stdin := os.NewFile(uintptr(fd), "config")
	err = json.NewEncoder(stdin).Encode(config)
	_, seekErr := stdin.Seek(0, io.SeekStart)
	if err := errors.Join(err, seekErr, unix.Dup3(fd, 0, 0)); err != nil {
		return err
	}
	return syscall.Exec(binDir+"/bridge", []string{"bridge"}, os.Environ())
}

// masked turns the bridge's address, which is what Flannel writes, into its subnet.
func masked(text string) string {
	prefix, _ := netip.ParsePrefix(text) // the bridge program names one that is invalid
	return prefix.Masked().String()
}
