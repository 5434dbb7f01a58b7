package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/kcp-dev/kcp/sdk/apis/core"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cli-runtime/pkg/printers"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/userclient"
)

type listOptions struct {
	cmd   *cobra.Command
	flags *configFlags
	out   *output

	selector                                string
	allWorkspaces, deleted, mine, noHeaders bool
	// user is the caller's name in kcp. It is set only for --mine.
	user string
}

func newListCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the clusters in this workspace",
		Args:    command.Args(0, 0),
	}
	o := &listOptions{cmd: cmd, flags: flags, out: newOutput(cmd, "")}
	f := cmd.Flags()
	f.Lookup("output").Usage += " Also: wide."
	f.StringVarP(&o.selector, "selector", "l", "", "list only the clusters that match this label selector")
	f.BoolVarP(&o.allWorkspaces, "all-workspaces", "A", false, "also list every workspace under this one")
	f.BoolVar(&o.deleted, "deleted", false, "list the deleted clusters that undelete can bring back")
	f.BoolVar(&o.mine, "mine", false, "list only the clusters that you own")
	f.BoolVar(&o.noHeaders, "no-headers", false, "do not print the table's header")

	cmd.RunE = func(*cobra.Command, []string) error {
		if err := o.validate(); err != nil {
			return err
		}
		if o.deleted {
			return deletedClusterView.run(o)
		}
		return clusterView.run(o)
	}
	return cmd
}

func (o *listOptions) isTable() bool { return o.out.format() == "" || o.out.format() == "wide" }

// validate checks the flags before any request. A mistake would otherwise fail once for each workspace, or only after
// all of them have been listed.
func (o *listOptions) validate() error {
	if o.deleted && o.selector != "" {
		return errors.New("--selector cannot be used with --deleted: a DeletedCluster lacks its Cluster's labels")
	}
	if _, err := labels.Parse(o.selector); err != nil {
		return fmt.Errorf("--selector: %w", err)
	}
	if o.isTable() {
		return nil
	}
	return o.out.validate()
}

// run lists and prints the objects of the view's kind.
func (v view[T, P]) run(o *listOptions) error {
	w, err := newWorkspace(o.flags)
	if err != nil {
		return err
	}
	if o.mine {
		if o.user, err = w.WhoAmI(o.cmd.Context()); err != nil {
			return err
		}
	}
	if o.allWorkspaces {
		return v.runAllWorkspaces(o, w)
	}

	if err := w.CheckBound(o.cmd.Context(), ""); err != nil {
		return err
	}
	objects, err := v.list(o.cmd.Context(), w, o.selector)
	if err != nil {
		return err
	}
	if objects = v.filter(o, objects); len(objects) == 0 && o.isTable() {
		o.cmd.PrintErrf("No %s found in %s.\n", v.noun(o), w.Path)
	}
	return v.print(o, objects, v.columns)
}

// noun says what is being listed.
func (v view[T, P]) noun(o *listOptions) string {
	if o.mine {
		return v.plural + " of yours"
	}
	return v.plural
}

// filter applies --mine.
func (v view[T, P]) filter(o *listOptions, objects []*T) []*T {
	return slices.DeleteFunc(objects, func(obj *T) bool { return o.mine && v1alpha1.OwnerOf(P(obj)) != o.user })
}

// runAllWorkspaces prints what it can, and then reports the workspaces that it could not list.
func (v view[T, P]) runAllWorkspaces(o *listOptions, w *workspace) error {
	results, err := userclient.ListRecursive(o.cmd.Context(), w, v.kind, o.selector)
	if err != nil {
		return err
	}

	var (
		objects   []*T
		forbidden int
		errs      []error
	)
	for _, result := range results {
		// The real path replaces any that a tenant has written into the annotation.
		path := labels.Set{core.LogicalClusterPathAnnotationKey: result.Path.String()}
		for _, obj := range v.filter(o, result.Objects) {
			P(obj).SetAnnotations(labels.Merge(P(obj).GetAnnotations(), path))
			objects = append(objects, obj)
		}
		if result.Forbidden > 0 {
			forbidden++
		}
		if result.Err != nil {
			errs = append(errs, result.Err)
		}
	}

	if len(objects) == 0 && o.isTable() {
		o.cmd.PrintErrf("No %s found in or under %s.\n", v.noun(o), w.Path)
	}
	if err := v.print(o, objects, v.allWorkspacesColumns); err != nil {
		errs = append(errs, err)
	}
	if forbidden > 0 {
		o.cmd.PrintErrf("warning: you may not list the %s, or the child workspaces, in %d of the %d workspaces found\n",
			v.plural, forbidden, len(results))
	}
	for _, err := range errs {
		o.cmd.PrintErrln("error:", escapeLine(command.OneLine(err)))
	}
	if len(errs) > 0 {
		return command.ExitError{Code: 1}
	}
	return nil
}

// print prints the objects in the format of -o. It escapes every format, because tenants write the objects.
func (v view[T, P]) print(o *listOptions, objects []*T, columns []column) error {
	if o.isTable() {
		options := printers.PrintOptions{NoHeaders: o.noHeaders, Wide: o.out.format() == "wide"}
		return v.printTable(o.cmd.OutOrStdout(), objects, columns, options)
	}

	var text strings.Builder
	if err := v.encode(&text, o.out, objects); err != nil {
		return errors.New(escapeText(err.Error())) // a template's error quotes the objects
	}
	_, err := io.WriteString(o.cmd.OutOrStdout(), escapeText(text.String()))
	return err
}

// printTable prints a row for each object. If there are none, it does not print the header either.
func (v view[T, P]) printTable(w io.Writer, objects []*T, columns []column, options printers.PrintOptions) error {
	table := &metav1.Table{ColumnDefinitions: columns}
	for _, obj := range objects {
		var row metav1.TableRow
		cells := v.cells(obj)
		for _, column := range columns {
			row.Cells = append(row.Cells, cmp.Or(escapeLine(cells[column.Name]), "<none>"))
		}
		table.Rows = append(table.Rows, row)
	}
	return printers.NewTablePrinter(options).PrintObj(table, w)
}

// encode writes the objects in any format but a table.
func (v view[T, P]) encode(w io.Writer, out *output, objects []*T) error {
	if out.format() == "name" { // kubectl's name printer does not take a typed list
		for _, obj := range objects {
			if err := out.print(w, P(obj)); err != nil {
				return err
			}
		}
		return nil
	}

	items := []T{}
	for _, obj := range objects {
		P(obj).SetManagedFields(nil)
		items = append(items, *obj)
	}
	list := v.newList(items)
	if format := strings.ToLower(out.format()); format == "yaml" || format == "kyaml" {
		list.GetObjectKind().SetGroupVersionKind(v1alpha1.SchemeGroupVersion.WithKind(v.kind.Name + "List"))
		return printEscapedYAML(w, list, format == "kyaml")
	}
	return out.print(w, list)
}
