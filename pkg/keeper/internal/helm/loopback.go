package helm

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"net/url"
	"strconv"

	"slipway.dev/slipway/pkg/internal/network/egress"
	"slipway.dev/slipway/pkg/internal/network/relay"
)

// A Go program never uses its proxy for a loopback address. So if Helm is to fetch from one, the sandbox listens on
// that port, and the connections go through the egress policy from there.

// loopbackPorts returns the port of a URL whose host is on the IPv4 loopback, and nothing for any other URL.
func loopbackPorts(source string) []uint16 {
	u, err := url.Parse(source)
	if err != nil {
		return nil
	}
	addr, _ := netip.ParseAddr(u.Hostname())
	if u.Hostname() != "localhost" && (!addr.Is4() || !addr.IsLoopback()) {
		return nil
	}
	defaultPort := "443"
	if u.Scheme == "http" {
		defaultPort = "80"
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), defaultPort), 10, 16)
	if err != nil || port == apiPort || port == proxyPort {
		return nil
	}
	return []uint16{uint16(port)}
}

// forwardLoopback connects each connection to the same address on the host, if the policy allows that. It calls refused
// otherwise, and returns when l is closed.
func forwardLoopback(ctx context.Context, l net.Listener, proxy egress.Proxy, refused func(error)) {
	for {
		inside, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer inside.Close()
			outside, err := proxy.Dial(ctx, "tcp", inside.LocalAddr().String())
			if err != nil {
				refused(err)
				return
			}
			relay.Pipe(inside, outside)
		}()
	}
}
