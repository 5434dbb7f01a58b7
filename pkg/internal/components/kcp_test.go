package components

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
)

// The guards compile inside kcp, so they cannot import these constants.
func TestKCPsGuardsHaveSlipwaysNames(t *testing.T) {
	for _, name := range []string{
		KCPFrontsVariable, v1alpha1.URLServerName, strings.TrimSuffix(v1alpha1.ClusterURLPrefix, "cluster/"),
	} {
		require.Contains(t, kcpGuards, "= "+strconv.Quote(name))
	}
}
