package egress

import (
	"net/netip"
	"slices"
)

// nonPublicRanges are outside the public internet, but netip has no predicate for them.
var nonPublicRanges = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),        // "this network", which Linux routes to the host
	netip.MustParsePrefix("100.64.0.0/10"),    // carrier NAT, with one cloud's metadata service
	netip.MustParsePrefix("168.63.129.16/32"), // another cloud's host agent
	netip.MustParsePrefix("192.0.0.0/24"),     // protocol assignments
	netip.MustParsePrefix("198.18.0.0/15"),    // benchmarking, often used as private
	netip.MustParsePrefix("240.0.0.0/4"),      // reserved, often used as private
	netip.MustParsePrefix("::/96"),            // IPv4-compatible
	netip.MustParsePrefix("64:ff9b:1::/48"),   // a site's own NAT64
	netip.MustParsePrefix("2001::/32"),        // Teredo
	netip.MustParsePrefix("2002::/16"),        // 6to4
	netip.MustParsePrefix("fec0::/10"),        // site-local
}

var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// Policy decides which addresses a sandbox may connect to.
type Policy struct {
	// Allow permits ranges that are denied by default.
	Allow []netip.Prefix
	// Own are the host's addresses, which are denied by default even if they are public.
	Own []netip.Addr
}

// Permits reports whether a sandbox may connect to addr. An IPv4 address counts the same in any IPv6 encoding.
func (p Policy) Permits(addr netip.Addr) bool {
	addr = addr.WithZone("").Unmap()
	if nat64.Contains(addr) {
		addr = netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	contains := func(prefix netip.Prefix) bool { return prefix.Contains(addr) }
	if slices.ContainsFunc(p.Allow, contains) {
		return true
	}
	isPublic := addr.IsGlobalUnicast() && !addr.IsPrivate() && !slices.ContainsFunc(nonPublicRanges, contains)
	return isPublic && !slices.Contains(p.Own, addr)
}
