package operator

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/health/hoststatus"
	"slipway.dev/slipway/pkg/internal/health/startcheck"
	"slipway.dev/slipway/pkg/internal/nodes/local"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

// hostStatus is the output of "status -o json", and so a promise to other programs.
type hostStatus struct {
	// Supervisor is the process of "slipway up", if that runs.
	Supervisor int             `json:"supervisor,omitempty"`
	Processes  []processStatus `json:"processes"`
	Clusters   []clusterStatus `json:"clusters"`
	// Spares are booted ahead, and have no workspace and no name.
	Spares []clusterStatus `json:"spares,omitempty"`
	// OrphanedVaults are kept, though their bindings have gone.
	OrphanedVaults []vaultStatus `json:"orphanedVaults,omitempty"`
	// Kept is what slipway recover can bring back.
	Kept []keptStatus `json:"kept,omitempty"`
	// Metrics is their URL, if the provider serves them.
	Metrics string `json:"metrics,omitempty"`
}

type vaultStatus struct {
	LogicalCluster string `json:"logicalCluster"`
	Workspace      string `json:"workspace,omitempty"`
}

func (v vaultStatus) advice() string {
	return fmt.Sprintf("the binding of %s went without its Vault being finalized: once nobody needs the secrets, run slipway vault discard %s",
		cmp.Or(v.Workspace, v.LogicalCluster), v.LogicalCluster)
}

type processStatus struct {
	Role    state.Role `json:"role"`
	PID     int        `json:"pid"`
	Cluster state.ID   `json:"cluster,omitempty"`
}

type clusterStatus struct {
	ID        state.ID `json:"id"`
	Workspace string   `json:"workspace,omitempty"`
	Name      string   `json:"name,omitempty"`
	Version   string   `json:"version,omitempty"`
	// Database is the name of one on PostgreSQL, and of its role.
	Database string `json:"database,omitempty"`
	State    string `json:"state"`
	Message  string `json:"message,omitempty"`
	// Power is Awake, Asleep or Off.
	Power string `json:"power"`
	// MemoryBytes is the private memory of all its processes.
	MemoryBytes    int64 `json:"memoryBytes"`
	DatastoreBytes int64 `json:"datastoreBytes,omitempty"`
}

// The states of a cluster that doctor has a word for, and that its keeper cannot report.
const (
	stateUnreadable = string(hoststatus.Unreadable)
	stateSilent     = string(hoststatus.NotAnswering)
	stateFenced     = string(hoststatus.Fenced)
)

func statusCommand() *cobra.Command {
	var stateDir, output string
	cmd := &cobra.Command{
		Use:   "status",
		Short: "List the processes and the clusters of a state folder",
		Args:  command.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output != "" && output != "json" {
				return fmt.Errorf("--output %q is not known: give json, or leave it out for a table", output)
			}
			dir, err := existingDir(stateDir)
			if err != nil {
				return err
			}
			status, err := readStatus(cmd.Context(), dir, false)
			if err != nil {
				return err
			}
			if output == "" {
				return status.print(cmd.OutOrStdout(), dir)
			}
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(status)
		},
	}
	stateDirFlag(cmd.Flags(), &stateDir)
	cmd.Flags().StringVarP(&output, "output", "o", "", "json, for programs")
	return cmd
}

// readStatus checks the files of each sleeping cluster. With readDatastores, it also reads their datastores whole.
func readStatus(ctx context.Context, dir state.Dir, readDatastores bool) (status *hostStatus, err error) {
	status = &hostStatus{Processes: []processStatus{}, Clusters: []clusterStatus{}, Metrics: dir.MetricsURL()}
	if status.Supervisor, _, err = proclock.Holder(dir.LockFile(state.RoleUp)); err != nil {
		return nil, err
	}
	for _, role := range []state.Role{state.RoleKCP, state.RoleVault, state.RoleProvider, state.RoleFront} {
		if pid, _, _ := proclock.Holder(dir.LockFile(role)); pid > 0 {
			status.Processes = append(status.Processes, processStatus{Role: role, PID: pid})
		}
	}
	for _, node := range local.Processes(dir) {
		status.addProcesses(state.RoleNode, state.ID(node.Cluster), []int{node.PID})
	}
	workspaces, err := dir.Workspaces().List()
	if err != nil {
		return nil, err
	}
	for _, name := range workspaces {
		if record, _ := dir.Workspaces().Load(name); record != nil && record.Orphaned() { // the provider logs one that cannot be read
			status.OrphanedVaults = append(status.OrphanedVaults, vaultStatus{name, record.Path})
		}
	}
	status.Kept, _ = readKept(dir) // likewise
	clusters, err := hoststatus.List(ctx, dir)
	monitor := startcheck.NewMonitor(dir)
	for _, found := range clusters {
		if found.State == keeperlink.Asleep {
			failure := monitor.QuickCheck(ctx, found.ID)
			if readDatastores && monitor.FullCheck(ctx, found.ID) {
				failure = monitor.QuickCheck(ctx, found.ID)
			}
			if fault := startcheck.Explain(failure); fault.State != "" {
				found.State, found.Message = fault.State, fault.Message
			}
		}
		status.addCluster(dir, found)
	}
	return status, err
}

func (s *hostStatus) addCluster(dir state.Dir, found *hoststatus.Cluster) {
	id := found.ID
	s.addProcesses(state.RoleKeeper, id, []int{found.PID})
	s.addProcesses(state.RoleSlot, id, found.Keeper.SlotPIDs)
	s.addProcesses(state.RoleESO, id, found.Keeper.Secrets.PIDs)
	c := clusterStatus{
		ID: id, State: string(found.State), Message: found.Message,
		Power: found.Power(), MemoryBytes: found.MemoryBytes, DatastoreBytes: found.DatastoreBytes,
	}
	if record := found.Record; record != nil {
		c.Workspace, c.Name, c.Version = record.Owner.DisplayPath(), record.Owner.Name, record.Release.Version
		if record.OnPostgres() {
			c.Database = postgres.Name(id)
		}
		if record.Lifecycle == state.Orphaned {
			c.Message = "its object has gone, and its data is kept: remove " + string(dir.Cluster(id)) + " once nobody needs the data"
			if record.OnPostgres() {
				c.Message += ", and drop the database and the role " + c.Database
			}
			if record.LastSpec != nil {
				c.Message += "; or mend its files and restart the provider, and its users can undelete it"
			}
		}
	}
	if found.IsSpare() {
		s.Spares = append(s.Spares, c)
	} else {
		s.Clusters = append(s.Clusters, c)
	}
}

func (s *hostStatus) addProcesses(role state.Role, id state.ID, pids []int) {
	for _, pid := range pids {
		if pid > 0 {
			s.Processes = append(s.Processes, processStatus{role, pid, id})
		}
	}
}

func (s *hostStatus) print(out io.Writer, dir state.Dir) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	if len(s.Processes) == 0 && s.Supervisor == 0 {
		fmt.Fprintf(table, "Nothing runs on %s.\n", dir)
	} else {
		fmt.Fprintln(table, "ROLE\tPID\tCLUSTER")
	}
	if s.Supervisor != 0 {
		fmt.Fprintf(table, "%s\t%d\t\n", state.RoleUp, s.Supervisor)
	}
	for _, p := range s.Processes {
		fmt.Fprintf(table, "%s\t%d\t%s\n", p.Role, p.PID, p.Cluster)
	}
	if len(s.Clusters)+len(s.Spares) > 0 {
		fmt.Fprintln(table, "\nCLUSTER\tWORKSPACE\tNAME\tVERSION\tPOWER\tMEMORY\tDATASTORE\tSTATE")
	}
	byName := func(a, b clusterStatus) int {
		return cmp.Or(cmp.Compare(a.Workspace, b.Workspace), cmp.Compare(a.Name, b.Name))
	}
	for _, c := range slices.Concat(slices.SortedStableFunc(slices.Values(s.Clusters), byName), s.Spares) {
		if c.Message != "" {
			c.State += ": " + c.Message
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n",
			c.ID, cmp.Or(c.Workspace, "-"), cmp.Or(c.Name, "-"), c.Version, c.Power, bytesOrDash(c.MemoryBytes), bytesOrDash(c.DatastoreBytes), c.State)
	}
	for _, v := range s.OrphanedVaults {
		fmt.Fprintf(table, "\nOrphaned vault: %s\n", v.advice())
	}
	if len(s.Kept) > 0 {
		fmt.Fprintf(table, "\nKept after a deletion: %d, which slipway recover lists.\n", len(s.Kept))
	}
	if s.Metrics != "" {
		fmt.Fprintf(table, "\nMetrics: %s\n", s.Metrics)
	}
	return table.Flush()
}

func bytesOrDash(size int64) string {
	if size <= 0 {
		return "-"
	}
	return humanize.Bytes(uint64(size))
}
