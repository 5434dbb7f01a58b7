package handover

import (
	"net"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/state"
)

func listen(t *testing.T) *net.TCPListener {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func TestASuccessorGetsTheNodePortsToo(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	lock, err := dir.AcquireRole(state.RoleFront)
	require.NoError(t, err)
	defer lock.Close()
	sockets := Sockets{
		Shared: listen(t),
		Nodes:  map[uint16]*net.TCPListener{1: listen(t), 2: listen(t), 3: listen(t)},
	}
	sockets.Nodes[3].Close()
	offered := make(chan error)
	go func() { offered <- Offer(t.Context(), dir, func() Sockets { return sockets }, lock) }()
	require.Eventually(t, func() bool {
		_, err := Share(dir) // the front keeps offering afterwards
		return err == nil
	}, timeout, timeout/1000)
	taken, _, err := TakeOver(dir)
	require.NoError(t, err)
	require.NoError(t, <-offered)
	require.Len(t, taken.Nodes, 2)
	require.Equal(t, sockets.Nodes[2].Addr(), taken.Nodes[2].Addr())
}

func TestSystemdIsToldOfANodePort(t *testing.T) {
	address := &net.UnixAddr{Name: filepath.Join(t.TempDir(), "notify")}
	systemd, err := net.ListenUnixgram("unixgram", address)
	require.NoError(t, err)
	defer systemd.Close()
	t.Setenv("NOTIFY_SOCKET", address.Name)
	for want, l := range map[string]*net.TCPListener{
		"FDSTORE=1\nFDNAME=node-7":       listen(t),
		"FDSTOREREMOVE=1\nFDNAME=node-7": nil,
	} {
		require.NoError(t, StoreFD(state.Dir(t.TempDir()), 7, l))
		text, rights := make([]byte, 100), make([]byte, unix.CmsgSpace(4))
		n, withRights, _, _, err := systemd.ReadMsgUnix(text, rights)
		require.NoError(t, err)
		require.Equal(t, want, string(text[:n]))
		require.Equal(t, l != nil, withRights > 0)
	}
}
