package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/kube"
)

func catalogCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "catalog", Short: "List the k3s versions, channels and node classes that the operator offers", Args: command.Args(0, 0)}
	out, timeout := newOutput(cmd, ""), timeoutFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		show, err := out.printer(cmd.OutOrStdout())
		if err != nil {
			return err
		}
		ctx, cancel := timeout.bound(cmd.Context())
		defer cancel()
		w, err := enter(flags)
		if err != nil {
			return err
		}
		catalog, err := w.catalog(ctx)
		if err != nil {
			return err
		} else if out.format() != "" {
			return show(catalog)
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
		fmt.Fprintln(table, "VERSION\tCHANNELS")
		for _, version := range catalog.Status.Versions {
			var channels []string
			for _, channel := range catalog.Status.Channels {
				if channel.Version == version && channel.Paused != "" {
					channels = append(channels, fmt.Sprintf("%s (moves no cluster: %s)", channel.Name, channel.Paused))
				} else if channel.Version == version {
					channels = append(channels, channel.Name)
				}
			}
			fmt.Fprintf(table, "%s\t%s\n", version, cmp.Or(strings.Join(channels, ", "), "<none>"))
		}
		if len(catalog.Status.NodeClasses) > 0 {
			fmt.Fprintln(table, "\nNODE CLASS\tCPU\tMEMORY\tZONES\tMAX MACHINES")
		}
		for _, class := range catalog.Status.NodeClasses {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\n", class.Name, class.CPU, class.Memory, cmp.Or(strings.Join(class.Zones, ", "), "<none>"), class.MaxMachines)
		}
		return table.Flush()
	}
	return cmd
}

func (w workspace) catalog(ctx context.Context) (*v1alpha1.Catalog, error) {
	catalogs := kube.Catalogs.On(w.Client)
	catalog, err := catalogs.Get(ctx, v1alpha1.CatalogName)
	if kube.IsObjectNotFound(err, v1alpha1.CatalogName) { // the workspace has only just been bound
		if catalog, err = catalogs.Until(ctx, v1alpha1.CatalogName, func(c *v1alpha1.Catalog) (bool, error) { return c != nil, nil }); errors.Is(err, context.DeadlineExceeded) {
			err = errors.New("the provider has not answered: ask the operator whether it runs")
		}
	} else if apierrors.IsNotFound(err) {
		err = cmp.Or(w.CheckBound(ctx, ""), errors.New("this installation shows no catalogue: ask the operator to run slipway install again"))
	}
	return catalog, err
}
