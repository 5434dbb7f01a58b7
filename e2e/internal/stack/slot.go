package stack

import (
	"context"
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netns"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// BypassKeeper returns k3s's own admin login, which dials the apiserver inside its sandbox. It needs root.
func (c Cluster) BypassKeeper(t *testing.T) *rest.Config {
	t.Helper()
	slot := c.Instance.PID(t, "slot", c.ID())
	config, err := clientcmd.BuildConfigFromFlags("", fmt.Sprintf("/proc/%d/root/data/k3s.yaml", slot))
	require.NoError(t, err)
	sandbox := &namespace{}
	sandbox.handle, err = netns.GetFromPid(slot)
	require.NoError(t, err)
	t.Cleanup(func() { sandbox.handle.Close() })
	config.QPS = -1
	config.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return sandbox.dial(ctx, "127.0.0.1:6444")
	}
	return config
}
