package userclient

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
)

func TestAnEphemeralClusterIsRenewedUntilItIsKept(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		w, writes := newStaticWorkspace(t, "{}")
		ctx, cancel := context.WithCancel(t.Context())
		cluster := &v1alpha1.Cluster{Spec: v1alpha1.ClusterSpec{TTL: &metav1.Duration{Duration: time.Minute}}}
		ephemeral, err := w.CreateEphemeralCluster(ctx, cluster, io.Discard)
		require.NoError(t, err)
		require.Contains(t, <-writes, `purge":"true"`)

		cancel() // neither the renewal nor Keep depends on the caller's context
		require.Contains(t, <-writes, `"ttl":"1m15s"`)
		require.Contains(t, <-writes, `"ttl":"1m30s"`)

		time.Sleep(time.Second) // the bubble's clock
		_, err = ephemeral.Keep(ctx)
		require.NoError(t, err)
		require.Contains(t, <-writes, `"ttl":"1m31s"`)
		require.Contains(t, <-writes, `purge":null`)

		time.Sleep(time.Hour)
		require.Empty(t, writes)
	})
}
