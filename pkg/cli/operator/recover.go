package operator

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/cli/operator/internal/inventory"
	"slipway.dev/slipway/pkg/internal/protocol/recovery"
	"slipway.dev/slipway/pkg/internal/state"
)

type recoverOptions struct{ recovery.Request }

func recoverCommand() *cobra.Command {
	o := &recoverOptions{}
	cmd := withStateDir(providerDir, o.run, &cobra.Command{
		Use:   "recover [ID | WORKSPACE]...",
		Short: "Bring back deleted clusters and vaults, or list those that are kept",
		Long: `Bring back deleted clusters and vaults. With no argument, list those that are kept.

A cluster comes back as a clone of its last snapshot, with its spec and with new credentials. A vault's
secrets are added to the workspace's current vault. The provider has to run, and the workspace has to be
bound.

As long as a cluster's workspace exists, its users can bring it back themselves, with kubectl slipway undelete.`,
		Example: "  slipway recover root:team\n  slipway recover clgvrcwnzdruhx2q --into root:other --name dev-old",
	})
	flags := cmd.Flags()
	flags.StringVar(&o.Into, "into", "", "the `workspace` to bring them into (default: the one that they were in)")
	flags.StringVar(&o.Name, "name", "", "the name of the recovered Cluster (default: the name that it had)")
	flags.BoolVar(&o.Discard, "discard", false, "destroy them now, instead of bringing them back")
	return cmd
}

func (o *recoverOptions) run(cmd *cobra.Command, dir state.Dir, args []string) error {
	all, err := inventory.ListRetained(dir)
	if err != nil {
		cmd.PrintErrln("warning:", command.OneLine(err))
	}
	if len(args) == 0 && o.Request == (recovery.Request{}) {
		return printRetained(cmd.OutOrStdout(), all)
	}
	if len(args) == 0 {
		return errors.New("an argument is missing: use " + cmd.UseLine())
	}

	var selected []inventory.Retained
	for _, arg := range args {
		more, err := inventory.Select(all, arg, o.Discard)
		if err != nil {
			return err
		}
		selected = append(selected, more...)
	}
	if o.Name != "" && (len(selected) > 1 || selected[0].Kind != "Cluster") {
		return errors.New("--name is for one Cluster: give its id")
	}
	if o.Discard && (o.Into != "" || o.Name != "") {
		return errors.New("--discard takes neither --into nor --name")
	}

	// A failure does not stop the others. Each cause is reported once, with the ids that failed for it.
	idsByCause := map[string][]string{}
	for _, retained := range selected {
		o.ID = retained.ID
		result, err := recovery.Ask(cmd.Context(), dir, o.Request)
		if err != nil {
			idsByCause[err.Error()] = append(idsByCause[err.Error()], string(o.ID))
			continue
		}
		fmt.Fprintf(cmd.OutOrStdout(), "%s: %s\n", o.ID, result)
	}
	var failures error
	for _, cause := range slices.Sorted(maps.Keys(idsByCause)) {
		failures = errors.Join(failures, fmt.Errorf("%s: %s", strings.Join(idsByCause[cause], ", "), cause))
	}
	return failures
}

func printRetained(out io.Writer, all []inventory.Retained) error {
	if len(all) == 0 {
		fmt.Fprintln(out,
			"Nothing is kept. The provider's --retention says how long deleted clusters and vaults are kept.")
		return nil
	}
	table := command.NewTable(out)
	fmt.Fprintln(table, "ID\tKIND\tNAME\tWORKSPACE\tTAKEN\tKEPT UNTIL")
	for _, r := range all {
		until := "--discard"
		if !r.Until.IsZero() {
			until = r.Until.Format(time.RFC3339)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", r.ID, r.Kind, cmp.Or(r.Name, "-"),
			cmp.Or(r.Workspace, r.LogicalCluster), r.Taken.Format(time.RFC3339), until)
	}
	return table.Flush()
}
