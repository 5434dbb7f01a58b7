// Package inventory lists what a state folder holds: its processes, its clusters, and what is retained after deletions.
//
// The JSON of its types is the output of "slipway status -o json", on which other programs rely.
package inventory

import (
	"cmp"
	"context"
	"fmt"

	"slipway.dev/slipway/pkg/internal/health/hoststatus"
	"slipway.dev/slipway/pkg/internal/health/startcheck"
	"slipway.dev/slipway/pkg/internal/nodes/local"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

// Host is everything in a state folder.
type Host struct {
	// Supervisor is the pid of "slipway up", if that runs.
	Supervisor int       `json:"supervisor,omitempty"`
	Processes  []Process `json:"processes"`
	Clusters   []Cluster `json:"clusters"`
	// Spares have no name. Only a prepared spare has a workspace.
	Spares         []Cluster       `json:"spares,omitempty"`
	OrphanedVaults []OrphanedVault `json:"orphanedVaults,omitempty"`
	Retained       []Retained      `json:"kept,omitempty"`
	// Metrics is the URL of the metrics, if the provider serves them.
	Metrics string `json:"metrics,omitempty"`
}

// IsStopped reports whether no process runs on the state folder.
func (h *Host) IsStopped() bool { return h.Supervisor == 0 && len(h.Processes) == 0 }

// Process is a running process.
type Process struct {
	Role    state.Role `json:"role"`
	PID     int        `json:"pid"`
	Cluster state.ID   `json:"cluster,omitempty"`
}

// Cluster is a cluster or a spare.
type Cluster struct {
	ID        state.ID `json:"id"`
	Workspace string   `json:"workspace,omitempty"`
	Name      string   `json:"name,omitempty"`
	Version   string   `json:"version,omitempty"`
	// Database is the name of the cluster's database on PostgreSQL, and of its role.
	Database string           `json:"database,omitempty"`
	State    keeperlink.State `json:"state"`
	Message  string           `json:"message,omitempty"`
	Template string           `json:"template,omitempty"`
	// Power is Awake, Asleep or Off.
	Power string `json:"power"`
	// Frozen is true in light sleep. PagedOut is true once the cluster's memory is in the swap space too.
	Frozen   bool `json:"frozen,omitempty"`
	PagedOut bool `json:"pagedOut,omitempty"`
	// MemoryBytes is the private memory of all the cluster's processes.
	MemoryBytes    int64 `json:"memoryBytes"`
	DatastoreBytes int64 `json:"datastoreBytes,omitempty"`
}

// OrphanedVault is a workspace's vault that is kept although its binding has gone.
type OrphanedVault struct {
	LogicalCluster string `json:"logicalCluster"`
	Workspace      string `json:"workspace,omitempty"`
}

// Advice tells the operator what to do about the vault.
func (v OrphanedVault) Advice() string {
	return fmt.Sprintf("the binding of %s disappeared without its Vault being finalized: "+
		"once nobody needs the secrets, run slipway vault discard %s",
		cmp.Or(v.Workspace, v.LogicalCluster), v.LogicalCluster)
}

// Depth says how thoroughly Read checks that a sleeping cluster could start.
type Depth int

// The depths. QuickCheck looks at the cluster's files. FullCheck also reads its whole datastore.
const (
	QuickCheck Depth = iota
	FullCheck
)

// Read lists a state folder.
func Read(ctx context.Context, dir state.Dir, depth Depth) (host *Host, err error) {
	host = &Host{Processes: []Process{}, Clusters: []Cluster{}, Metrics: dir.MetricsURL()}
	if host.Supervisor, _, err = proclock.Holder(dir.LockFile(state.RoleUp)); err != nil {
		return nil, err
	}
	for _, role := range []state.Role{state.RoleKCP, state.RoleVault, state.RoleProvider, state.RoleFront} {
		pid, _, _ := proclock.Holder(dir.LockFile(role))
		host.addProcesses(role, "", pid)
	}
	for _, node := range local.Processes(dir) {
		host.addProcesses(state.RoleNode, state.ID(node.Cluster), node.PID)
	}

	// A record of a workspace or a snapshot that cannot be read is left out. The provider logs it.
	workspaces, err := dir.Workspaces().List()
	if err != nil {
		return nil, err
	}
	for _, name := range workspaces {
		if record, _ := dir.Workspaces().Load(name); record != nil && record.Orphaned() {
			host.OrphanedVaults = append(host.OrphanedVaults, OrphanedVault{name, record.Path})
		}
	}
	host.Retained, _ = ListRetained(dir)

	clusters, err := hoststatus.List(ctx, dir)
	monitor := startcheck.NewMonitor(dir)
	for _, cluster := range clusters {
		if cluster.State == keeperlink.Asleep {
			startErr := monitor.QuickCheck(ctx, cluster.ID)
			if depth == FullCheck && monitor.FullCheck(ctx, cluster.ID) {
				startErr = monitor.QuickCheck(ctx, cluster.ID)
			}
			if fault := startcheck.Explain(startErr); fault.State != "" {
				cluster.State, cluster.Message = fault.State, fault.Message
			}
		}
		host.addCluster(dir, cluster)
	}
	return host, err
}

func (h *Host) addCluster(dir state.Dir, status *hoststatus.Cluster) {
	h.addProcesses(state.RoleKeeper, status.ID, status.PID)
	h.addProcesses(state.RoleSlot, status.ID, status.Keeper.SlotPIDs...)
	h.addProcesses(state.RoleESO, status.ID, status.Keeper.Secrets.PIDs...)

	c := Cluster{
		ID:             status.ID,
		State:          status.State,
		Message:        status.Message,
		Power:          status.Power(),
		Frozen:         status.Keeper.Frozen,
		PagedOut:       status.Keeper.PagedOut,
		MemoryBytes:    status.MemoryBytes,
		DatastoreBytes: status.DatastoreBytes,
	}
	if record := status.Record; record != nil {
		c.Workspace = record.Owner.DisplayPath()
		c.Name = record.Owner.Name
		c.Version = record.Release.Version
		if record.OnPostgres() {
			c.Database = postgres.Name(c.ID)
		}
		if record.Template != nil {
			c.Template = record.Template.Request.Name
		}
		if record.Lifecycle == state.Orphaned {
			c.Message = fmt.Sprintf("its object has gone, and its data is kept: remove %s once nobody needs the data",
				dir.Cluster(c.ID))
			if record.OnPostgres() {
				c.Message += ", and drop the database and the role " + c.Database
			}
			if record.LastSpec != nil {
				c.Message += "; or repair its files and restart the provider, and its users can undelete it"
			}
		}
	}

	if status.IsSpare() {
		h.Spares = append(h.Spares, c)
	} else {
		h.Clusters = append(h.Clusters, c)
	}
}

// addProcesses adds a Process for each pid that is not zero.
func (h *Host) addProcesses(role state.Role, cluster state.ID, pids ...int) {
	for _, pid := range pids {
		if pid > 0 {
			h.Processes = append(h.Processes, Process{role, pid, cluster})
		}
	}
}
