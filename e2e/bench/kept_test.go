//go:build e2e

package bench

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
)

// TestDeletedClustersFillTheDisk creates and deletes Clusters on default settings until one is refused, and then purges
// them. They are clones that are switched off, because thousands of boots would take all day.
func TestDeletedClustersFillTheDisk(t *testing.T) {
	const jobs, mostCycles = 4, 5000
	in := stack.Start(t)
	w := in.Demo()
	w.Create(t, "source")
	w.Plugin("snapshot", "source", "golden").Run(t)
	w.Plugin("delete", "source", "--purge").Run(t)
	var pids []int
	for _, role := range []string{"kcp", "provider", "front", "vault"} {
		pids = append(pids, in.PID(t, role, ""))
	}
	before := privateMemory(t, pids...)

	var cycles atomic.Int64
	var running errgroup.Group
	for range jobs {
		running.Go(func() error {
			for n := cycles.Add(1); n <= mostCycles; n = cycles.Add(1) {
				name := fmt.Sprint("job-", n)
				if err := w.Plugin("clone", "snapshot/golden", name, "--power=Off").Try(t.Context()).Err(); err != nil {
					return err
				}
				if err := w.Plugin("delete", name).Try(t.Context()).Err(); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.ErrorContains(t, running.Wait(), "maxDiskMB")
	refusing := timed(func() { t.Log("the refusal:", w.Plugin("create", "more").Fails(t, "maxDiskMB", "--purge")) })
	full := privateMemory(t, pids...)

	kept := strings.Fields(w.Kubectl("get", "deletedclusters", "-o", "jsonpath={.items[*].metadata.name}").Run(t))
	for names := range slices.Chunk(kept, 500) {
		w.Plugin(append([]string{"delete", "--purge"}, names...)...).Run(t)
	}
	w.WaitForUsage(t, v1alpha1.LimitDiskMB, 0, 10)
	w.Create(t, "more")
	require.False(t, slices.ContainsFunc(pids, func(pid int) bool { return !stack.Alive(pid) }), "a process has ended")
	report(t, []figure{
		{name: "deleted clusters at the limit", slipway: float64(len(kept))},
		{name: "a refusal", unit: "s", slipway: refusing, target: atMost(2)},
		{name: "the daemons' memory, beside that before", unit: "MB", slipway: full, baseline: before},
	})
}
