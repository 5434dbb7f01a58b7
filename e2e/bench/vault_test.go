//go:build e2e

package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

const vaultWriters = 12

// largeSecret is a megabyte that does not compress much.
var largeSecret = func() string {
	var text strings.Builder
	for text.Len() < 1e6 {
		text.WriteString(rand.Text())
	}
	return text.String()
}()

// fillVault puts large secrets until one is refused, and returns their paths and that refusal.
func fillVault(ctx context.Context, vault stack.VaultClient) (paths []string, refusal, err error) {
	paths = make([]string, 1000)
	group, fillCtx := errgroup.WithContext(ctx)
	group.SetLimit(vaultWriters)
	for i := 0; i < len(paths) && fillCtx.Err() == nil; i++ {
		paths[i] = fmt.Sprint("large/", i)
		group.Go(func() error { return vault.Put(ctx, paths[i], largeSecret) })
	}
	err = group.Wait()
	paths = slices.DeleteFunc(paths, func(path string) bool { return path == "" })
	if answer, ok := errors.AsType[*stack.VaultError](err); ok && answer.Code == http.StatusRequestEntityTooLarge {
		return paths, err, nil
	}
	return paths, nil, cmp.Or(err, errors.New("no secret was refused"))
}

func destroySecrets(ctx context.Context, vault stack.VaultClient, paths []string) error {
	for _, path := range paths {
		if err := vault.Do(ctx, http.MethodDelete, "metadata/"+path, nil); err != nil {
			return err
		}
	}
	return nil
}

// TestAFullVault fills a Vault on default settings, empties it, and then overwrites one large secret many times.
func TestAFullVault(t *testing.T) {
	const overwrites = 1000
	in := stack.Start(t)
	w := in.Demo()
	vault, server := w.Vault(t).Client(t), in.PID(t, "vault", "")
	before := privateMemory(t, server)

	var paths []string
	filling := peakMemory(server, func() {
		var refusal, err error
		paths, refusal, err = fillVault(t.Context(), vault)
		require.NoError(t, err)
		t.Log("the refusal:", refusal)
	})
	refusing := timed(func() { require.ErrorContains(t, vault.Put(t.Context(), "more", largeSecret), "maxVaultMB") })
	require.NoError(t, destroySecrets(t.Context(), vault, paths))
	w.WaitForUsage(t, v1alpha1.LimitVaultMB, 0, 0)

	overwriting := peakMemory(server, func() {
		for range overwrites {
			require.NoError(t, vault.Put(t.Context(), "rotated", largeSecret))
		}
	})
	require.Equal(t, server, in.PID(t, "vault", ""), "the vault server has been restarted")
	var storage int64
	for _, name := range []string{"vault.db", "raft/raft.db"} {
		info, err := os.Stat(filepath.Join(in.Dir, "vault", "data", name))
		require.NoError(t, err)
		storage += info.Size()
	}
	report(t, []figure{
		{name: "the server's peak memory, beside that before", unit: "MB", slipway: filling, baseline: before},
		{name: "a refusal", unit: "s", slipway: refusing, target: atMost(1)},
		{name: "its peak memory during the overwrites", unit: "MB", slipway: overwriting, baseline: before},
		{name: "its storage afterwards", unit: "MB", slipway: float64(storage) / 1e6},
	})
}

// TestManySecrets compares a Vault of the usual size with one of ten times that.
func TestManySecrets(t *testing.T) {
	const usual = 500
	in := stack.Start(t)
	w := in.Demo()
	vault, server := w.Vault(t).Client(t), in.PID(t, "vault", "")
	value, count := strings.Repeat("x", 1000), 0

	measure := func(secrets int) []figure {
		for ; count < secrets; count++ {
			require.NoError(t, vault.Put(t.Context(), fmt.Sprint("app-", count%50, "/secret-", count), value))
		}
		w.WaitForUsage(t, v1alpha1.LimitVaultSecrets, int64(secrets), int64(secrets))
		medianOf := func(times int, do func()) float64 {
			var seconds []float64
			for range times {
				seconds = append(seconds, timed(do))
			}
			return median(seconds)
		}
		return []figure{
			{name: "a put", unit: "ms", slipway: 1000 * medianOf(101, func() {
				require.NoError(t, vault.Put(t.Context(), "app-0/secret-0", value))
			})},
			{name: "a get", unit: "ms", slipway: 1000 * medianOf(101, func() {
				require.NoError(t, vault.Do(t.Context(), http.MethodGet, "data/app-0/secret-0", nil))
			})},
			{name: "secret list --recursive", unit: "s", slipway: medianOf(5, func() {
				require.Equal(t, secrets, strings.Count(w.Secret("list", "--recursive").Run(t), "\n"))
			})},
			{name: "the server's private memory", unit: "MB", slipway: privateMemory(t, server)},
		}
	}
	small, large := measure(usual), measure(10*usual)
	for i := range large {
		large[i].name += fmt.Sprintf(", with %d secrets beside %d", 10*usual, usual)
		large[i].baseline, large[i].target = small[i].slipway, maxRatio(10)
	}
	report(t, large)
}
