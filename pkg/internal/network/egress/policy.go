package egress

import (
	"net/netip"
	"slices"
)

// closed are ranges that are not the public internet, and that netip has no predicate for.
var closed = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),        // "this network", which Linux takes for the host
	netip.MustParsePrefix("100.64.0.0/10"),    // carrier NAT, with one cloud's metadata service
	netip.MustParsePrefix("168.63.129.16/32"), // another cloud's host agent
	netip.MustParsePrefix("192.0.0.0/24"),     // protocol assignments
	netip.MustParsePrefix("198.18.0.0/15"),    // benchmarking, often used as private
	netip.MustParsePrefix("240.0.0.0/4"),      // reserved, likewise
	netip.MustParsePrefix("::/96"),            // IPv4-compatible
	netip.MustParsePrefix("64:ff9b:1::/48"),   // a site's own NAT64
	netip.MustParsePrefix("2001::/32"),        // Teredo
	netip.MustParsePrefix("2002::/16"),        // 6to4
	netip.MustParsePrefix("fec0::/10"),        // site-local
}

var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// Policy says where a sandbox may connect to.
type Policy struct {
	// Allow opens ranges that are closed by default.
	Allow []netip.Prefix
	// Own are the host's addresses.
	Own []netip.Addr
}

// Permits judges an address that a name has been resolved to.
func (p Policy) Permits(addr netip.Addr) bool {
	addr = addr.WithZone("").Unmap()
	if nat64.Contains(addr) {
		addr = netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	contains := func(prefix netip.Prefix) bool { return prefix.Contains(addr) }
	if slices.ContainsFunc(p.Allow, contains) {
		return true
	}
	return addr.IsGlobalUnicast() && !addr.IsPrivate() && !slices.ContainsFunc(closed, contains) && !slices.Contains(p.Own, addr)
}
