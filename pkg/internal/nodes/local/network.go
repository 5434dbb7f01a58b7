package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/network/egress"
	"slipway.dev/slipway/pkg/internal/nodes/join"
	"slipway.dev/slipway/pkg/internal/state"
)

// The nodes' network is from the range that RFC 2544 sets aside, so it is in no tenant's way.
var (
	// Address is what clusters advertise on a host that has only local nodes.
	Address = netip.MustParseAddr(join.LocalAddress)
	// gateway does not exist. k3s needs a default route.
	gateway = net.IPv4(198, 18, 0, 2)
)

const (
	prefixBits = 16
	bridgeName = "nodes"
	// pullProxy is inside the node.
	pullProxy = "127.0.0.1:3128"
)

// freeAddress is random, so that a Node that has not been removed yet does not share its address.
func freeAddress(others []*machine) netip.Addr {
	for {
		address := netip.AddrFrom4([4]byte{198, 18, byte(1 + rand.N(254)), byte(1 + rand.N(254))}) //nolint:gosec // no secret
		if !slices.ContainsFunc(others, func(m *machine) bool { return m.Address == address }) {
			return address
		}
	}
}

// onOwnThread runs f on a thread that then ends, so that f can leave the process's namespaces.
func onOwnThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() { // this one stands for the process in /proc, and cannot end
			done <- onOwnThread(f)
			runtime.UnlockOSThread()
			return
		}
		done <- f()
	}()
	return <-done
}

// bridgeOf returns the network namespace of a cluster's bridge: that of a node that runs, or a new one.
func bridgeOf(dir state.Dir, m *machine, others []*machine) (namespace *os.File, err error) {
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
		if err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: bridgeName, Flags: net.FlagUp}}); err != nil {
			return err
		}
		namespace, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	return namespace, err
}

// connect plugs this thread's new network into the bridge.
func (m *machine) connect() error {
	peer := fmt.Sprintf("n%x", m.Address.AsSlice())
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.PeerName, veth.PeerNamespace = "eth0", peer, netlink.NsFd(bridgeFD)
	if err := netlink.LinkAdd(veth); err != nil {
		return err
	}
	outside, err := netlink.NewHandleAt(netns.NsHandle(bridgeFD), unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer outside.Close()
	port, portErr := outside.LinkByName(peer)
	bridge, bridgeErr := outside.LinkByName(bridgeName)
	loopback, loopbackErr := netlink.LinkByName("lo")
	if err := errors.Join(portErr, bridgeErr, loopbackErr); err != nil {
		return err
	}
	address := func(a netip.Addr, bits int) *netlink.Addr {
		return &netlink.Addr{IPNet: &net.IPNet{IP: a.AsSlice(), Mask: net.CIDRMask(bits, a.BitLen())}}
	}
	return errors.Join(
		outside.LinkSetMaster(port, bridge), outside.LinkSetUp(port),
		netlink.LinkSetUp(loopback), netlink.AddrAdd(loopback, address(m.Server.Addr(), m.Server.Addr().BitLen())),
		netlink.AddrAdd(veth, address(m.Address, prefixBits)), netlink.LinkSetUp(veth),
		netlink.RouteAdd(&netlink.Route{LinkIndex: veth.Index, Gw: gateway}),
	)
}

// openDoors listens in this thread's network. Other threads, which are in the host's, serve what comes.
func (m *machine) openDoors(ctx context.Context) error {
	var config net.ListenConfig
	server, err := config.Listen(ctx, "tcp", m.Server.String())
	if err != nil {
		return err
	}
	go func() {
		for ctx.Err() == nil {
			if conn, err := server.Accept(); err == nil {
				go m.relay(ctx, conn)
			} else {
				time.Sleep(100 * time.Millisecond) // out of descriptors, until some connection ends
			}
		}
	}()
	if m.Offline {
		return nil
	}
	pulls, err := config.Listen(ctx, "tcp", pullProxy)
	if err == nil {
		go egress.Proxy{Allow: func() []netip.Prefix { return m.EgressAllow }}.Serve(pulls)
	}
	return err
}

func (m *machine) relay(ctx context.Context, node net.Conn) {
	defer node.Close()
	front, err := (&net.Dialer{}).DialContext(ctx, "tcp", net.JoinHostPort(m.Front, strconv.Itoa(int(m.Server.Port()))))
	if err != nil {
		return
	}
	go func() {
		defer front.Close()
		_, _ = io.Copy(front, node)
	}()
	_, _ = io.Copy(node, front)
}
