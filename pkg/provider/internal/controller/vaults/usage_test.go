package vaults

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func TestTheRecordHasTheVaultsLimits(t *testing.T) {
	run(t, func(t *testing.T, e *env, _ ...*host) {
		require.EqualValues(t, 50, e.record(t).MaxSizeMB.Max)
		e.restart(func() { e.TrustPath("team") })
		kcptest.Create(t, kube.Policies.On(e.kcp.Export()), &v1alpha1.Policy{
			ObjectMeta: metav1.ObjectMeta{Name: "p"},
			Spec:       v1alpha1.PolicySpec{Workspace: "root", MaxVaultMB: new(int64(500))},
		})
		settle()
		require.Equal(t, "the Policy p allows root at most 500 MB in a Vault (maxVaultMB, set by the operator)",
			e.record(t).MaxSizeMB.Description)
		require.EqualValues(t, 10_000, e.record(t).MaxSecrets.Max)
	})
}

func TestTheUsageFollowsAWriteOnAnyHost(t *testing.T) {
	run(t, func(t *testing.T, e *env, others ...*host) {
		for i, writer := range []*host{e.host, others[0]} {
			e.putSecret("secret")
			usage, known := e.controller.Usage.Usage("team")
			require.True(t, known)
			require.EqualValues(t, i, usage.Secrets, "the server is not polled")

			require.NoError(t, writer.Dir.Workspaces().MarkChanged("team"))
			settle()
			usage, _ = e.controller.Usage.Usage("team")
			require.EqualValues(t, i+1, usage.Secrets)
		}
		require.Empty(t, e.controller.Usage.changes.Names())
	}, kcptest.HostOptions{Name: "a", MultiHost: true}, kcptest.HostOptions{Name: "b", MultiHost: true})
}
