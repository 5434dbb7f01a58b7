package kcpwatch_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

func TestOnlyAShardWithABindingHasToSync(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		kcp := kcptest.New(t)
		kcp.Intercept(func(r kcptest.Request) error {
			if r.Workspace == "*" && r.APIGroup == v1alpha1.GroupName {
				return apierrors.NewServiceUnavailable("the export's kinds are not served")
			}
			return nil
		})
		watcher, err := kcpwatch.New(kcp.Config())
		require.NoError(t, err)
		require.ErrorContains(t, watcher.Cache.CheckSynced(), "endpoint slice")

		kcptest.Go(t, func(ctx context.Context) { assert.NoError(t, watcher.Run(ctx)) })
		kcptest.Advance(time.Second)
		require.NoError(t, watcher.Cache.CheckSynced())
		require.False(t, watcher.Cache.HasSynced(kcptest.Endpoint))

		kcp.Bind("team")
		kcptest.Advance(time.Second)
		require.ErrorContains(t, watcher.Cache.CheckSynced(), kcptest.Endpoint)

		kcp.Intercept(nil)
		kcptest.Advance(time.Minute)
		require.NoError(t, watcher.Cache.CheckSynced())
	})
}
