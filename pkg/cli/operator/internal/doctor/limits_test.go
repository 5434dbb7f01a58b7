package doctor

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/process/cgroup"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestEachMissingLimitIsNamed(t *testing.T) {
	const top, fix = "/unit/slipway-1", "note  cgroups: to get all limits"
	total := cgroup.Limits{MemoryMB: 3000, Tasks: 400}
	for name, test := range map[string]struct {
		tree      cgroup.Tree
		newKernel bool
		// want has a pattern for each line.
		want []string
	}{
		"all": {cgroup.Tree{Memory: top, CPU: top, PIDs: top, Total: total}, true, []string{
			"ok    memory limits: .* /unit, .* 3000 MB", "ok    CPU shares", "ok    process limits: .* 400 ",
		}},
		"only memory": {cgroup.Tree{Memory: top}, true, []string{
			"ok    memory limits", "warn  CPU shares", "warn  process limits: .* only sandboxes have a limit", fix,
		}},
		"none, on an old kernel": {cgroup.Tree{}, false, []string{
			"warn  memory limits: .* once a second", "warn  CPU shares", "warn  process limits: .* there are none", fix,
		}},
	} {
		var out strings.Builder
		(&Doctor{Out: &out}).reportLimits(test.tree, test.newKernel)
		require.Regexp(t, "^"+strings.Join(test.want, ".*\n")+".*\n$", out.String(), name)
	}
}

func TestTheLimitsAreThoseOfTheRunningProvider(t *testing.T) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	capacity := state.Capacity{Cgroups: cgroup.Tree{Memory: "/unit/slipway-1"}}
	require.NoError(t, state.Write(dir.CapacityFile(), &capacity))
	check := func(cgroupFlag string) string {
		var out strings.Builder
		(&Doctor{Dir: dir, Out: &out, Cgroup: cgroupFlag}).checkLimits()
		return out.String()
	}
	require.NotContains(t, check(""), "/unit")

	lock, err := dir.AcquireRole(state.RoleProvider)
	require.NoError(t, err)
	defer lock.Close()
	require.Contains(t, check(""), "enforced in /unit,")
	require.Contains(t, check(t.TempDir()), "FAIL  memory limits")
}
