package plugin

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/printers"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

func listCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var (
		options metav1.ListOptions
		table   printers.PrintOptions
	)
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List this workspace's Clusters", Args: command.Args(0, 0)}
	out := newOutput(cmd, "")
	cmd.Flags().Lookup("output").Usage += " Also: wide."
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		w, err := enterBound(cmd.Context(), flags, "")
		if err != nil {
			return err
		}
		clusters, err := w.Clusters.List(cmd.Context(), options)
		if err != nil {
			return err
		}
		if table.Wide = out.format() == "wide"; table.Wide || out.format() == "" {
			if len(clusters) == 0 {
				fmt.Fprintf(cmd.ErrOrStderr(), "No Clusters found in %s.\n", w.Path)
				return nil
			}
			return printTable(cmd.OutOrStdout(), clusters, table)
		}
		show, err := out.printer(cmd.OutOrStdout())
		if err != nil {
			return err
		}
		list := &v1alpha1.ClusterList{Items: []v1alpha1.Cluster{}}
		for _, c := range clusters {
			if out.format() != "name" {
				c.ManagedFields = nil
				list.Items = append(list.Items, *c)
			} else if err := show(c); err != nil {
				return err
			}
		}
		if out.format() == "name" {
			return nil
		}
		return show(list)
	}
	cmd.Flags().StringVarP(&options.LabelSelector, "selector", "l", "", "list only the Clusters with these labels")
	cmd.Flags().BoolVar(&table.NoHeaders, "no-headers", false, "leave out the table's first line")
	return cmd
}

func printTable(out io.Writer, clusters []*v1alpha1.Cluster, options printers.PrintOptions) error {
	table := &metav1.Table{ColumnDefinitions: []metav1.TableColumnDefinition{
		{Name: "Name"}, {Name: "Phase"}, {Name: "Reason"}, {Name: "Version"}, {Name: "Age"},
		{Name: "ID", Priority: 1}, {Name: "Endpoint", Priority: 1}, {Name: "Last use", Priority: 1}, {Name: "Message", Priority: 1},
	}}
	const none = "<none>"
	for _, c := range clusters {
		ready := cmp.Or(meta.FindStatusCondition(c.Status.Conditions, v1alpha1.ConditionReady), &metav1.Condition{Reason: none})
		lastUse := none
		if use := c.Status.LastUsed; use != nil {
			lastUse = duration.HumanDuration(time.Since(use.Time.Time)) + " ago by " + use.User
		}
		table.Rows = append(table.Rows, metav1.TableRow{Cells: []any{
			c.Name, string(cmp.Or(c.Status.Phase, v1alpha1.ClusterPending)), ready.Reason, cmp.Or(c.Status.Version, none),
			duration.HumanDuration(time.Since(c.CreationTimestamp.Time)),
			cmp.Or(c.Status.ID, none), cmp.Or(c.Status.Endpoint, none), lastUse, ready.Message,
		}})
	}
	return printers.NewTablePrinter(options).PrintObj(table, out)
}
