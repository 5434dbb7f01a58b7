package operator

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/cli/operator/internal/inventory"
	"slipway.dev/slipway/pkg/internal/state"
)

func statusCommand() *cobra.Command {
	var output string
	run := func(cmd *cobra.Command, dir state.Dir, _ []string) error {
		host, err := inventory.Read(cmd.Context(), dir, inventory.QuickCheck)
		if err != nil {
			return err
		}
		if output == "" {
			return printStatus(cmd.OutOrStdout(), dir, host)
		}
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		return encoder.Encode(host)
	}
	cmd := withStateDir(existingDir, run, &cobra.Command{
		Use:   "status",
		Short: "List this host's processes and clusters",
		Args:  command.Args(0, 0),
		PreRunE: func(*cobra.Command, []string) error {
			if output != "" && output != "json" {
				return fmt.Errorf("--output %q is not known: give json, or leave it out for a table", output)
			}
			return nil
		},
	})
	cmd.Flags().StringVarP(&output, "output", "o", "", "the output format: json (default: tables)")
	return cmd
}

func printStatus(out io.Writer, dir state.Dir, host *inventory.Host) error {
	table := command.NewTable(out)
	if host.IsStopped() {
		fmt.Fprintf(table, "Nothing runs on %s.\n", dir)
	} else {
		fmt.Fprintln(table, "ROLE\tPID\tCLUSTER")
	}
	if host.Supervisor != 0 {
		fmt.Fprintf(table, "%s\t%d\t\n", state.RoleUp, host.Supervisor)
	}
	for _, p := range host.Processes {
		fmt.Fprintf(table, "%s\t%d\t%s\n", p.Role, p.PID, p.Cluster)
	}

	clusters := slices.SortedStableFunc(slices.Values(host.Clusters), func(a, b inventory.Cluster) int {
		return cmp.Or(cmp.Compare(a.Workspace, b.Workspace), cmp.Compare(a.Name, b.Name))
	})
	clusters = append(clusters, host.Spares...)
	if len(clusters) > 0 {
		fmt.Fprintln(table, "\nCLUSTER\tWORKSPACE\tNAME\tVERSION\tPOWER\tMEMORY\tDATASTORE\tSTATE")
	}
	for _, c := range clusters {
		switch {
		case c.PagedOut:
			c.Message = cmp.Or(c.Message, "frozen and paged out")
		case c.Frozen:
			c.Message = cmp.Or(c.Message, "frozen")
		}
		if c.Message != "" {
			c.Message = ": " + c.Message
		}
		if c.Name == "" && c.Template != "" {
			c.Message += " (a spare of the template " + c.Template + ")"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s%s\n",
			c.ID, cmp.Or(c.Workspace, "-"), cmp.Or(c.Name, "-"), c.Version, c.Power,
			bytesOrDash(c.MemoryBytes), bytesOrDash(c.DatastoreBytes), c.State, c.Message)
	}

	for _, v := range host.OrphanedVaults {
		fmt.Fprintf(table, "\nOrphaned vault: %s\n", v.Advice())
	}
	if len(host.Retained) > 0 {
		fmt.Fprintf(table, "\nKept after a deletion: %d, which slipway recover lists.\n", len(host.Retained))
	}
	if host.Metrics != "" {
		fmt.Fprintf(table, "\nMetrics: %s\n", host.Metrics)
	}
	return table.Flush()
}

func bytesOrDash(size int64) string {
	if size <= 0 {
		return "-"
	}
	return humanize.Bytes(uint64(size))
}
