package clusters

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestWhatACloneInheritsReachesItsKeeper(t *testing.T) {
	p, _ := newPass(t)
	p.record.Nodes.Endpoint = netip.MustParseAddrPort("192.0.2.1:30000")
	p.record.Inherited = &v1alpha1.Access{
		Secrets: v1alpha1.Secrets{Enabled: new(false)}, AdminAccess: []string{"10.1.0.0/16"}, NodeAccess: []string{"10.2.0.0/16"},
		APIServer: v1alpha1.APIServer{EnableAdmissionPlugins: []string{"AlwaysPullImages"}},
	}
	record := p.desired(*p.record, state.Release{})
	require.NoError(t, p.desireNodes(t.Context(), record))

	require.False(t, record.Secrets.Enabled)
	require.Equal(t, []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}, record.AdminAccess)
	require.Equal(t, []netip.Prefix{netip.MustParsePrefix("10.2.0.0/16")}, record.Nodes.Access)
	require.Equal(t, []string{"AlwaysPullImages"}, record.APIServer.EnableAdmissionPlugins)
	require.Equal(t, p.record.Inherited, record.Access, "a clone of the clone would be wider")
}
