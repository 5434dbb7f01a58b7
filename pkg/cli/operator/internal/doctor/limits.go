package doctor

import (
	"path/filepath"

	"slipway.dev/slipway/pkg/internal/process/cgroup"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
	"slipway.dev/slipway/pkg/internal/process/swap"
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
	capacity, readErr := state.Read[state.Capacity](d.Dir.CapacityFile())
	isRunning := readErr == nil && d.Dir.IsRunning(state.RoleProvider)
	if d.Cgroup == "" && isRunning {
		tree, err = capacity.Cgroups, nil
	}
	d.reportLimits(tree, sandbox.LimitsTasks())
	if err != nil {
		d.printf(note, "cgroups", "%v", err)
	}
	if isRunning && capacity.LightSleep == 0 {
		d.printf(note, "light sleep", "it is off, because --light-sleep is 0")
	} else {
		d.checkLightSleep(tree)
	}
}

// checkLightSleep reports how clusters are frozen, and whether their memory can be paged out.
func (d *Doctor) checkLightSleep(tree cgroup.Tree) {
	means := "the cgroup freezer"
	if tree.Freezer == "" {
		means = "signals"
	}
	const stays = "clusters are frozen with %s, and count against --max-awake until their deep sleep, because %s"
	switch total, _ := swap.Size(); {
	case total == 0:
		d.printf(note, "light sleep", stays, means, "the host has no swap space")
	case !swap.MayPageOut():
		d.printf(note, "light sleep", stays, means, "paging them out needs root or CAP_SYS_NICE")
	default:
		d.printf(ok, "light sleep", "clusters are frozen with %s, and paged out to %d MB of swap space",
			means, total>>20)
	}
}

func (d *Doctor) reportLimits(tree cgroup.Tree, limitsSandboxTasks bool) {
	if tree.Memory != "" {
		d.printf(ok, "memory limits", "enforced in %s, with %d MB for all clusters together",
			filepath.Dir(tree.Memory), tree.Total.MemoryMB)
	} else {
		d.printf(warn, "memory limits", "with no memory cgroup, each keeper polls its cluster's memory "+
			"once a second, and the total of all clusters has no limit")
	}

	if tree.CPU != "" {
		d.printf(ok, "CPU shares", "enforced in %s, equally for each workspace", filepath.Dir(tree.CPU))
	} else {
		d.printf(warn, "CPU shares", "with no cpu cgroup, clusters only run at a lower priority, "+
			"and a workspace with more busy clusters gets more")
	}

	switch {
	case tree.PIDs != "":
		d.printf(ok, "process limits", "enforced in %s, with %d processes and threads for all clusters together",
			filepath.Dir(tree.PIDs), tree.Total.Tasks)
	case limitsSandboxTasks:
		d.printf(warn, "process limits", "with no pids cgroup, only sandboxes have a limit, "+
			"and keepers and the total of all clusters have none")
	default:
		d.printf(warn, "process limits", "with no pids cgroup, and a kernel older than Linux 5.14, there are none")
	}

	if tree.Memory == "" || tree.CPU == "" || tree.PIDs == "" {
		d.printf(note, "cgroups", "to get all limits, %s", cgroup.Fix())
	}
}
