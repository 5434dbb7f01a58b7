package local

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/network/egress"
	"slipway.dev/slipway/pkg/internal/nodes/join"
	"slipway.dev/slipway/pkg/internal/state"
)

// The nodes' network is from the benchmarking range of RFC 2544, so it overlaps with no tenant's range.
var (
	// Address is what clusters advertise on a host that has only local nodes.
	Address = netip.MustParseAddr(join.LocalAddress)
	// gateway does not exist, but k3s needs a default route.
	gateway = net.IPv4(198, 18, 0, 2)
)

const (
	prefixBits = 16
	bridgeName = "nodes"
	// pullProxy is the address, inside the node, of the HTTP proxy for image pulls.
	pullProxy = "127.0.0.1:3128"
)

// freeAddress returns an address that no other machine has. It picks at random, so that a new machine seldom has the
// address of a Node that is yet to be deleted.
func freeAddress(others []*machine) netip.Addr {
	for {
		//nolint:gosec // an address is no secret
		address := netip.AddrFrom4([4]byte{198, 18, byte(1 + rand.N(254)), byte(1 + rand.N(254))})
		if !slices.ContainsFunc(others, func(m *machine) bool { return m.Address == address }) {
			return address
		}
	}
}

// onOwnThread runs f on a thread that exits afterwards, so that f can leave the process's namespaces.
func onOwnThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		// The main thread represents the process in /proc, and cannot exit. So this goroutine holds it, and f runs on
		// another thread.
		if unix.Gettid() == os.Getpid() {
			done <- onOwnThread(f)
			runtime.UnlockOSThread()
			return
		}
		done <- f()
	}()
	return <-done
}

// bridgeNamespace opens the network namespace of a cluster's bridge. It takes it from another running node of the
// cluster, or else creates it.
func bridgeNamespace(dir state.Dir, m *machine, others []*machine) (namespace *os.File, err error) {
	for _, other := range others {
		if pid := other.pid(dir); other != m && other.Server == m.Server && pid > 0 {
			if namespace, err = os.Open(fmt.Sprintf("/proc/%d/fd/%d", pid, bridgeFD)); err == nil {
				return namespace, nil
			}
		}
	}
	err = onOwnThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: bridgeName, Flags: net.FlagUp}}
		if err := netlink.LinkAdd(bridge); err != nil {
			return err
		}
		namespace, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	return namespace, err
}

// joinBridge connects this thread's network namespace to the cluster's bridge, by a veth pair. It puts the server's
// address on the loopback, for startProxies to listen on.
func (m *machine) joinBridge() error {
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name = "eth0"
	veth.PeerName, veth.PeerNamespace = fmt.Sprintf("n%x", m.Address.AsSlice()), netlink.NsFd(bridgeFD)
	if err := netlink.LinkAdd(veth); err != nil {
		return err
	}

	outside, err := netlink.NewHandleAt(netns.NsHandle(bridgeFD), unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer outside.Close()
	peer, peerErr := outside.LinkByName(veth.PeerName)
	bridge, bridgeErr := outside.LinkByName(bridgeName)
	loopback, loopbackErr := netlink.LinkByName("lo")
	if err := errors.Join(peerErr, bridgeErr, loopbackErr); err != nil {
		return err
	}

	nodeAddress := &net.IPNet{IP: m.Address.AsSlice(), Mask: net.CIDRMask(prefixBits, 32)}
	return errors.Join(
		outside.LinkSetMaster(peer, bridge),
		outside.LinkSetUp(peer),
		netlink.LinkSetUp(loopback),
		netlink.AddrAdd(loopback, &netlink.Addr{IPNet: netlink.NewIPNet(m.Server.Addr().AsSlice())}),
		netlink.AddrAdd(veth, &netlink.Addr{IPNet: nodeAddress}),
		netlink.LinkSetUp(veth),
		netlink.RouteAdd(&netlink.Route{LinkIndex: veth.Index, Gw: gateway}),
	)
}

// startProxies listens in this thread's network namespace, for connections to the server and for image pulls. Other
// threads serve them, and so dial from the host's network.
func (m *machine) startProxies() error {
	server, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(m.Server))
	if err != nil {
		return err
	}
	go m.relayToFront(server)
	if m.Offline {
		return nil
	}

	pulls, err := net.Listen("tcp", pullProxy) //nolint:noctx // it resolves no name, and so does not block
	if err == nil {
		go egress.Proxy{Allow: func() []netip.Prefix { return m.EgressAllow }}.Serve(pulls)
	}
	return err
}

// relayToFront forwards each connection that l accepts to the front. It never returns.
func (m *machine) relayToFront(l net.Listener) {
	front := net.JoinHostPort(m.Front, fmt.Sprint(m.Server.Port()))
	for {
		conn, err := l.Accept()
		if err != nil {
			time.Sleep(100 * time.Millisecond) // out of file descriptors, until some connection ends
			continue
		}
		go relay(conn, front)
	}
}

func relay(client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address) //nolint:noctx // only the end of the process cancels it
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}
