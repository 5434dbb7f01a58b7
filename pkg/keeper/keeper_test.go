package keeper

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
)

// newTestKeeper returns a keeper that does not run yet, and its host. Its cluster is off, so it never starts k3s.
func newTestKeeper(tb testing.TB) (*keeper, state.Dir) {
	host, err := state.Open(tb.TempDir())
	require.NoError(tb, err)
	cluster := &state.Cluster{ID: state.NewID(), Power: v1alpha1.PowerOff}
	require.NoError(tb, host.Create(cluster, &state.Keys{}))
	return newKeeper(host, latest.New(cluster), nil, nil), host
}

func TestAKeeperServesReloadsAndShutsDown(t *testing.T) {
	k, host := newTestKeeper(t)
	cluster := *k.desired.Load()
	fmt.Fprintln(k.k3sLog, "from k3s")
	listener, err := fdpass.Listen(k.dir.KeeperSocket())
	require.NoError(t, err)
	// Without a connection, the keeper of a cluster that is off would exit.
	closePlaceholder := k.control.Conns.Add()
	exited := make(chan error, 1)
	go func() { exited <- k.run(t.Context(), listener) }()

	keepers := keeperlink.Client{Dir: host}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return keepers.DialAuthProxy(ctx, cluster.ID)
	}
	client := &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	get := func(target string) *http.Response {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://keeper"+target, nil)
		require.NoError(t, err)
		r.Header.Set(relay.CallerHeader, keeperlink.Caller{User: "admin", Groups: []string{"system:masters"}}.Encode())
		resp, err := client.Do(r)
		require.NoError(t, err)
		return resp
	}
	off := get("/api")
	require.Equal(t, http.StatusServiceUnavailable, off.StatusCode)
	off.Body.Close()
	log := bufio.NewReader(get(v1alpha1.ControlPlaneLogPath + "?follow=true").Body)
	line, err := log.ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "from k3s\n", line)
	closePlaceholder()

	// The open request for the log delays the shutdown. Meanwhile, the keeper still reports its status.
	require.NoError(t, keepers.Shutdown(t.Context(), cluster.ID))
	forNextKeeper, err := fdpass.Dial(k.dir.KeeperSocket())
	require.NoError(t, err)
	defer forNextKeeper.Close()
	require.NoError(t, forNextKeeper.Send(keeperlink.Request{Protocol: keeperlink.Protocol, Op: keeperlink.OpWake}))
	status, err := keepers.Status(t.Context(), cluster.ID)
	require.NoError(t, err)
	require.Equal(t, keeperlink.Off, status.State)
	require.Equal(t, new(1), status.OpenRequests)

	// It also still applies a revocation, which ends that request.
	cluster.AdminAccess = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	require.NoError(t, k.dir.Save(&cluster))
	_ = keepers.Reload(t.Context(), cluster.ID) // the keeper may exit before it has replied
	require.NoError(t, <-exited)
	require.Equal(t, cluster.AdminAccess, k.desired.Load().AdminAccess)

	_, err = forNextKeeper.Receive(&keeperlink.Reply{})
	require.ErrorIs(t, err, syscall.ECONNRESET, "any other operation is left unread")
}
