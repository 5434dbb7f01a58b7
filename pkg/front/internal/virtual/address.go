package virtual

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"slipway.dev/slipway/pkg/internal/network/throttle"
)

// clientAddress returns the address of a request's client. It walks X-Forwarded-For from right to left for as long
// as each hop is a trusted proxy. The entries further left are whatever the client wrote.
func clientAddress(r *http.Request, trusted []netip.Prefix) netip.Addr {
	client := throttle.RemoteIP(r.RemoteAddr)
	forwarded := r.Header.Values("X-Forwarded-For")
	if len(trusted) == 0 || len(forwarded) == 0 {
		return client
	}
	for _, hop := range slices.Backward(strings.Split(strings.Join(forwarded, ","), ",")) {
		if !slices.ContainsFunc(trusted, func(p netip.Prefix) bool { return p.Contains(client) }) {
			break
		}
		// A hop that cannot be parsed becomes the zero address, which is in no range.
		hop = strings.TrimSpace(hop)
		if client, _ = netip.ParseAddr(hop); !client.IsValid() {
			client = throttle.RemoteIP(hop)
		}
		client = client.WithZone("").Unmap()
	}
	return client
}
