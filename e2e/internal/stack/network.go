package stack

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// ClientIP is the address from which fronts see every client of Hosts come.
const ClientIP = "10.77.0.100"

const bridgeName = "bridge"

// namespace is a network namespace with no name, so it disappears with its last user.
type namespace struct {
	handle netns.NsHandle
	links  *netlink.Handle
}

// onThread runs do on a thread that enter has moved. The thread is then moved back. Letting it exit
// would send Pdeathsig to the processes that it has started.
func onThread(enter, do func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	origin, err := netns.Get()
	if err != nil {
		return err
	}
	defer origin.Close()
	if err := enter(); err != nil {
		return err
	}
	defer func() {
		if err := netns.Set(origin); err != nil {
			panic(fmt.Errorf("leave a network namespace: %w", err))
		}
	}()
	return do()
}

func newNamespace(t *testing.T) *namespace {
	t.Helper()
	n := &namespace{}
	require.NoError(t, onThread(
		func() (err error) { n.handle, err = netns.New(); return err },
		func() (err error) { n.links, err = netlink.NewHandle(syscall.NETLINK_ROUTE); return err },
	))
	t.Cleanup(func() { n.links.Close(); n.handle.Close() })
	require.NoError(t, n.links.LinkSetUp(n.link(t, "lo")))
	return n
}

// do runs a function whose sockets and processes are made in the namespace. A nil namespace is the machine's own.
func (n *namespace) do(f func() error) error {
	if n == nil {
		return f()
	}
	return onThread(func() error { return netns.Set(n.handle) }, f)
}

// dial takes only an IP address, because for a name Go would create the socket on another thread.
func (n *namespace) dial(ctx context.Context, address string) (conn net.Conn, err error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	err = n.do(func() (err error) {
		conn, err = (&net.Dialer{}).DialContext(ctx, "tcp", to.String())
		return err
	})
	return conn, err
}

func (n *namespace) listen(t *testing.T, address string) (l net.Listener) {
	t.Helper()
	require.NoError(t, n.do(func() (err error) {
		l, err = (&net.ListenConfig{}).Listen(t.Context(), "tcp", address)
		return err
	}))
	return l
}

func (n *namespace) link(t *testing.T, name string) netlink.Link {
	t.Helper()
	link, err := n.links.LinkByName(name)
	require.NoError(t, err)
	return link
}

func (n *namespace) bringUp(t *testing.T, name, ip string) {
	t.Helper()
	address, err := netlink.ParseAddr(ip + "/24")
	require.NoError(t, err)
	link := n.link(t, name)
	require.NoError(t, errors.Join(n.links.AddrAdd(link, address), n.links.LinkSetUp(link)))
}

// network is the namespace of a bridge, and of the clients. No route leads out of it.
type network struct {
	*namespace
	attached atomic.Int32
}

func newNetwork(t *testing.T) *network {
	t.Helper()
	n := &network{namespace: newNamespace(t)}
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
	// A bridge without its own MAC address takes the lowest of its ports', so a new host could change it.
	bridge.Name, bridge.HardwareAddr = bridgeName, net.HardwareAddr{2, 0, 10, 77, 0, 100}
	require.NoError(t, n.links.LinkAdd(bridge))
	n.bringUp(t, bridgeName, ClientIP)
	return n
}

// attach makes a namespace with the next address on the bridge.
func (n *network) attach(t *testing.T) (host *namespace, ip string) {
	t.Helper()
	number := n.attached.Add(1)
	host, ip = newNamespace(t), fmt.Sprint("10.77.0.", number)
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MasterIndex, attrs.Flags = fmt.Sprint("host", number), n.link(t, bridgeName).Attrs().Index,
		net.FlagUp
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = "eth0", netlink.NsFd(host.handle)
	require.NoError(t, n.links.LinkAdd(veth))
	host.bringUp(t, veth.PeerName, ip)
	return host, ip
}
