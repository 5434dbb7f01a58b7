package operator

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzRangesComeBackFromTheirText(f *testing.F) {
	for _, seed := range []string{
		"10.1.2.3/16", "192.0.2.1, 2001:db8::/32", "::ffff:192.0.2.1", "fe80::1%eth0", "10.0.0.0/33", "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var first, second prefixList
		if first.Set(text) != nil {
			return
		}
		require.Len(t, first, strings.Count(text, ",")+1)
		require.NoError(t, second.Set(first.String()))
		require.Equal(t, first, second)
	})
}
