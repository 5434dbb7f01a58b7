package plugin

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

func newCatalogCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "catalog",
		Short: "List the k3s versions, channels, node classes and templates that you can use",
		Args:  command.Args(0, 0),
	}
	r := newRunner(cmd, flags).withOutput("")

	return r.runInWorkspace(func(ctx context.Context, w *workspace) error {
		catalog, err := w.Catalogs.WaitForDefault(ctx)
		if err != nil || r.out.format() != "" {
			return r.printResult(catalog, err)
		}
		own, err := w.Catalogs.OwnTemplates(ctx, catalog.Status)
		if err != nil {
			return err
		}
		if err := printCatalog(cmd.OutOrStdout(), catalog.Status); err != nil {
			return err
		}
		return printTemplates(cmd.OutOrStdout(), catalog.Status, own)
	})
}

func printCatalog(out io.Writer, catalog v1alpha1.CatalogStatus) error {
	table := command.NewTable(out)
	fmt.Fprintln(table, "VERSION\tCHANNELS")
	for _, version := range catalog.Versions {
		var channels []string
		for _, channel := range catalog.Channels {
			if channel.Version != version {
				continue
			}
			label := channel.Name
			if channel.Paused != "" {
				label += " (moves no cluster: " + channel.Paused + ")"
			}
			channels = append(channels, label)
		}
		fmt.Fprintf(table, "%s\t%s\n", version, joinOrNone(channels))
	}

	if len(catalog.NodeClasses) > 0 {
		fmt.Fprintln(table, "\nNODE CLASS\tCPU\tMEMORY\tZONES\tMAX MACHINES")
	}
	for _, class := range catalog.NodeClasses {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\n",
			class.Name, class.CPU, class.Memory, joinOrNone(class.Zones), class.MaxMachines)
	}
	return table.Flush()
}

func joinOrNone(items []string) string { return cmp.Or(strings.Join(items, ", "), "<none>") }
