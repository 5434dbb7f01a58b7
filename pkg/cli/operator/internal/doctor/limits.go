package doctor

import (
	"path/filepath"

	"slipway.dev/slipway/pkg/internal/process/cgroup"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
	"slipway.dev/slipway/pkg/internal/state"
)

// checkLimits reports what bounds the clusters' processes. Clusters work without cgroups, so a missing one is only a
// warning, unless the provider would refuse --cgroup.
func (d *Doctor) checkLimits() {
	tree, err := cgroup.Find(d.Cgroup, string(d.Dir))
	if d.Cgroup != "" && tree.Memory == "" {
		d.report("memory limits", "", err)
		return
	}
	// A running provider may have other cgroups than this shell, as it does under systemd.
	if d.Cgroup == "" && d.Dir.IsRunning(state.RoleProvider) {
		if capacity, readErr := state.Read[state.Capacity](d.Dir.CapacityFile()); readErr == nil {
			tree, err = capacity.Cgroups, nil
		}
	}
	d.reportLimits(tree, sandbox.LimitsTasks())
	if err != nil {
		d.printf(note, "cgroups", "%v", err)
	}
}

func (d *Doctor) reportLimits(tree cgroup.Tree, limitsSandboxTasks bool) {
	if tree.Memory != "" {
		d.printf(ok, "memory limits", "clusters get theirs in %s, and may use %d MB together",
			filepath.Dir(tree.Memory), tree.Total.MemoryMB)
	} else {
		d.printf(warn, "memory limits", "with no memory cgroup, a keeper checks its cluster's only once a second, "+
			"and all clusters together have none")
	}

	if tree.CPU != "" {
		d.printf(ok, "CPU shares", "workspaces get equal ones in %s", filepath.Dir(tree.CPU))
	} else {
		d.printf(warn, "CPU shares", "with no cpu cgroup, clusters only run at a lower priority, "+
			"and a workspace with more busy clusters gets more")
	}

	switch {
	case tree.PIDs != "":
		d.printf(ok, "process limits", "clusters get theirs in %s, and may have %d processes and threads together",
			filepath.Dir(tree.PIDs), tree.Total.Tasks)
	case limitsSandboxTasks:
		d.printf(warn, "process limits", "with no pids cgroup, each sandbox has one, "+
			"but keepers and all clusters together have none")
	default:
		d.printf(warn, "process limits", "with no pids cgroup, and a kernel older than Linux 5.14, there are none")
	}

	if tree.Memory == "" || tree.CPU == "" || tree.PIDs == "" {
		d.printf(note, "cgroups", "to get all limits, %s", cgroup.Fix())
	}
}
