//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

func TestAVaultIsBoundedByDefault(t *testing.T) {
	parallel(t, 15*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	vault, ctx := w.Vault(t).Client(t), t.Context()
	megabyte := strings.Repeat("x", 1e6)

	t.Log("only the versions that are kept count")
	for range 12 {
		require.NoError(t, vault.Put(ctx, "rotated", megabyte))
	}
	w.WaitForUsage(t, v1alpha1.LimitVaultMB, 11, 11) // a little over 10 MB
	w.Secret("destroy", "rotated", "--version=3,4,5").Run(t)
	w.WaitForUsage(t, v1alpha1.LimitVaultMB, 8, 8)

	t.Log("a version that can no longer be read counts too")
	expireAtOnce := map[string]any{"delete_version_after": "1ns"}
	require.NoError(t, vault.Do(ctx, http.MethodPut, "metadata/expiring", expireAtOnce))
	require.NoError(t, vault.Put(ctx, "expiring", megabyte))
	w.WaitForUsage(t, v1alpha1.LimitVaultMB, 9, 9)

	t.Log("concurrent writers stop at the limit")
	var writers errgroup.Group
	writers.SetLimit(12)
	var written atomic.Int64
	for i := range 60 {
		writers.Go(func() error {
			err := vault.Put(ctx, fmt.Sprint("large/", i), megabyte)
			if err == nil {
				written.Add(1)
			}
			return err
		})
	}
	require.ErrorContains(t, writers.Wait(), "413: ")
	require.EqualValues(t, 41, written.Load())
	w.WaitForUsage(t, v1alpha1.LimitVaultSecrets, 43, 43)
	put := w.Secret("put", "more", "value=-").WithStdin(megabyte)
	put.Fails(t, "holds 49.0 MB", "at most 50 MB in a Vault", "maxVaultMB", "the operator can raise", "secret destroy")
	stack.Contains(t, w.Plugin("quota").Run(t), "maxVaultMB", "AlmostFull")
	w.Kubectl("get", "events", "--field-selector=type=Warning").Retry(t, "AlmostFull", "maxVaultMB: ", " of 50 in use")

	t.Log("reads and deletes go on, and a destroy makes room")
	assertSecretOutput(t, w, megabyte, "get", "rotated", "value")
	w.Secret("delete", "rotated").Run(t)
	put.Fails(t, "maxVaultMB")
	w.Secret("undelete", "rotated").Run(t)
	w.Secret("destroy", "rotated").Run(t)
	put.Run(t)
	w.WaitForUsage(t, v1alpha1.LimitVaultMB, 44, 44)
}
