package operator

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/protocol/recovery"
	"slipway.dev/slipway/pkg/internal/state"
)

// keptStatus is something that slipway recover can bring back.
type keptStatus struct {
	ID state.ID `json:"id"`
	// Kind is Cluster, Vault or Snapshot.
	Kind           string    `json:"kind"`
	Name           string    `json:"name,omitempty"`
	Workspace      string    `json:"workspace,omitempty"`
	LogicalCluster string    `json:"logicalCluster"`
	Taken          time.Time `json:"taken"`
	Until          time.Time `json:"until,omitzero"`
}

// readKept lists what can be recovered: the vaults first, as clusters read them, and the newest first within a kind.
func readKept(dir state.Dir) (all []keptStatus, err error) {
	records, err := dir.Snapshots().List()
	for _, r := range records {
		k := keptStatus{r.ID, "Snapshot", r.Owner.Name, r.Owner.Workspace, r.Owner.LogicalCluster, r.Contents.Taken, r.Expires}
		if r.IsVault() {
			k.Kind = "Vault"
		} else if r.Spec != nil {
			k.Kind, k.Name = "Cluster", r.ClusterName
		}
		if r.Recoverable() {
			all = append(all, k)
		}
	}
	slices.SortFunc(all, func(a, b keptStatus) int { return cmp.Or(cmp.Compare(b.Kind, a.Kind), b.Taken.Compare(a.Taken)) })
	return all, err
}

func printKept(out io.Writer, all []keptStatus) error {
	if len(all) == 0 {
		_, err := fmt.Fprintln(out, "Nothing is kept. The provider's --retention says for how long deleted clusters and vaults are.")
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "ID\tKIND\tNAME\tWORKSPACE\tTAKEN\tKEPT UNTIL")
	for _, k := range all {
		until := "--discard"
		if !k.Until.IsZero() {
			until = k.Until.Format(time.RFC3339)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", k.ID, k.Kind, cmp.Or(k.Name, "-"), cmp.Or(k.Workspace, k.LogicalCluster), k.Taken.Format(time.RFC3339), until)
	}
	return table.Flush()
}

// choose returns what an argument names: an id, or a workspace. Of a workspace it takes the newest of each name or, with
// every, all.
func choose(all []keptStatus, arg string, every bool) (chosen []keptStatus, err error) {
	for _, k := range all {
		if string(k.ID) != arg && k.Workspace != arg && k.LogicalCluster != arg {
			continue
		}
		if len(chosen) > 0 && chosen[0].LogicalCluster != k.LogicalCluster {
			return nil, fmt.Errorf("%s has been the path of both %s and %s: name one of those, or ids", arg, chosen[0].LogicalCluster, k.LogicalCluster)
		} else if every || !slices.ContainsFunc(chosen, func(newer keptStatus) bool { return newer.Kind == k.Kind && newer.Name == k.Name }) {
			chosen = append(chosen, k)
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("nothing is kept as %q: slipway recover lists what is", arg)
	}
	return chosen, nil
}

func recoverCommand() *cobra.Command {
	var (
		stateDir string
		request  recovery.Request
	)
	cmd := &cobra.Command{
		Use:   "recover [ID | WORKSPACE]...",
		Short: "Bring back deleted clusters and vaults, or list those that are kept",
		Long: `Bring back deleted clusters and vaults or, with no argument, list those that are kept.

A cluster comes back as a clone of its last snapshot, with its spec and with new credentials. A vault's
secrets are added to the workspace's present vault. The workspace has to be bound.

While its workspace exists, users can bring a cluster back themselves, with kubectl slipway undelete.`,
		Example: "  slipway recover root:team\n  slipway recover clgvrcwnzdruhx2q --into root:other --name dev-old",
		RunE: func(cmd *cobra.Command, args []string) error {
			dir, err := usedDir(stateDir)
			if err != nil {
				return err
			}
			all, err := readKept(dir)
			if err != nil {
				fmt.Fprintln(cmd.ErrOrStderr(), "warning:", command.OneLine(err))
			}
			if len(args) == 0 && request == (recovery.Request{}) {
				return printKept(cmd.OutOrStdout(), all)
			} else if len(args) == 0 {
				return errors.New("an argument is missing: use " + cmd.UseLine())
			}
			var chosen []keptStatus
			for _, arg := range args {
				more, err := choose(all, arg, request.Discard)
				chosen = append(chosen, more...)
				if err != nil {
					return err
				}
			}
			if request.Name != "" && (len(chosen) > 1 || chosen[0].Kind != "Cluster") {
				return errors.New("--name is for one Cluster: give its id")
			}
			if request.Discard && request.Into+request.Name != "" {
				return errors.New("--discard takes neither --into nor --name")
			}
			return askForEach(cmd, dir, request, chosen)
		},
	}
	f := cmd.Flags()
	stateDirFlag(f, &stateDir)
	f.StringVar(&request.Into, "into", "", "the `workspace` to bring them into (else the one that they were in)")
	f.StringVar(&request.Name, "name", "", "the Cluster's name (else the one that it had)")
	f.BoolVar(&request.Discard, "discard", false, "destroy them now instead")
	return cmd
}

// askForEach goes on after a failure, and names each cause once.
func askForEach(cmd *cobra.Command, dir state.Dir, request recovery.Request, chosen []keptStatus) (failures error) {
	failed := map[string][]string{}
	for _, k := range chosen {
		request.ID = k.ID
		if done, err := recovery.Ask(cmd.Context(), dir, request); err != nil {
			failed[err.Error()] = append(failed[err.Error()], string(k.ID))
		} else {
			fmt.Fprintf(cmd.OutOrStdout(), "%s: %s\n", k.ID, done)
		}
	}
	for _, cause := range slices.Sorted(maps.Keys(failed)) {
		failures = errors.Join(failures, fmt.Errorf("%s: %s", strings.Join(failed[cause], ", "), cause))
	}
	return failures
}
