package virtual

import (
	"net/http"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzAClientCannotChooseItsAddress(f *testing.F) {
	for _, seed := range []string{"", "10.0.0.2", "192.0.2.9, 10.0.0.2,", "[::ffff:10.0.0.2]:80", "fe80::1%a,b"} {
		f.Add(seed)
	}
	trusted := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	f.Fuzz(func(t *testing.T, written string) {
		for peer, headers := range map[string][]string{
			"192.0.2.1:1": {written},
			"10.0.0.1:1":  {written + ", 192.0.2.1"},
			"10.0.0.1:2":  {written, "192.0.2.1", "10.0.0.3"},
		} {
			r := &http.Request{RemoteAddr: peer, Header: http.Header{"X-Forwarded-For": headers}}
			require.Equal(t, "192.0.2.1", clientAddress(r, trusted).String())
		}
		// A client inside the proxies' range is trusted. Its address must be in a form that a range can contain.
		r := &http.Request{RemoteAddr: "10.0.0.1:1", Header: http.Header{"X-Forwarded-For": {written}}}
		got := clientAddress(r, trusted)
		require.False(t, got.Is4In6() || got.Zone() != "", got)
	})
}
