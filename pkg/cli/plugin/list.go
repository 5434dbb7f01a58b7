package plugin

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/kcp-dev/kcp/sdk/apis/core"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/printers"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/userclient"
)

// listOptions are the flags of the list command.
type listOptions struct {
	selector     string
	all, deleted bool
	table        printers.PrintOptions
	out          output
}

func listCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List this workspace's Clusters", Args: command.Args(0, 0)}
	o := listOptions{out: newOutput(cmd, "")}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := o.validate(); err != nil {
			return err
		}
		if o.deleted {
			return listing[v1alpha1.DeletedCluster, *v1alpha1.DeletedCluster]{o, deletedView}.run(cmd, flags, func(w workspace) ([]*v1alpha1.DeletedCluster, error) {
				return w.ListDeleted(cmd.Context())
			})
		}
		return listing[v1alpha1.Cluster, *v1alpha1.Cluster]{o, clusterView}.run(cmd, flags, func(w workspace) ([]*v1alpha1.Cluster, error) {
			return w.Clusters.List(cmd.Context(), metav1.ListOptions{LabelSelector: o.selector})
		})
	}
	f := cmd.Flags()
	f.Lookup("output").Usage += " Also: wide."
	f.StringVarP(&o.selector, "selector", "l", "", "list only the Clusters with these labels")
	f.BoolVarP(&o.all, "all-workspaces", "A", false, "also list those of every workspace under this one that you may see")
	f.BoolVar(&o.deleted, "deleted", false, "list the deleted Clusters that undelete can bring back")
	f.BoolVar(&o.table.NoHeaders, "no-headers", false, "leave out the table's first line")
	return cmd
}

func (o listOptions) isTable() bool { return o.out.format() == "" || o.out.format() == "wide" }

// validate finds what would otherwise fail in each workspace, or only after the last.
func (o listOptions) validate() error {
	if o.deleted && o.selector != "" {
		return errors.New("--selector cannot be used with --deleted: a DeletedCluster does not have its Cluster's labels")
	}
	if _, err := labels.Parse(o.selector); err != nil {
		return fmt.Errorf("--selector: %w", err)
	} else if o.isTable() {
		return nil
	}
	_, err := o.out.printer(io.Discard)
	return err
}

// listing is one run of the list command, for objects of the type T.
type listing[T any, P object[T]] struct {
	listOptions
	view[T]
}

// run lists one workspace's objects with list, or else surveys all the workspaces.
func (l listing[T, P]) run(cmd *cobra.Command, flags *genericclioptions.ConfigFlags, list func(workspace) ([]*T, error)) error {
	if l.all {
		return l.everywhere(cmd, flags)
	}
	w, err := enterBound(cmd.Context(), flags, "")
	if err != nil {
		return err
	}
	objects, err := list(w)
	if err != nil {
		return err
	}
	if len(objects) == 0 && l.isTable() {
		fmt.Fprintf(cmd.ErrOrStderr(), "No %s found in %s.\n", l.plural, w.Path)
	}
	return l.print(cmd.OutOrStdout(), objects, l.workspaceColumns)
}

func (l listing[T, P]) everywhere(cmd *cobra.Command, flags *genericclioptions.ConfigFlags) error {
	w, err := enter(flags)
	if err != nil {
		return err
	}
	findings, err := userclient.Survey(cmd.Context(), w.Workspace, l.kind, l.selector)
	if err != nil {
		return err
	}
	var (
		objects  []*T
		refused  int
		failures []error
	)
	for _, found := range findings {
		for _, obj := range found.Objects {
			// The path replaces any that a tenant wrote.
			P(obj).SetAnnotations(labels.Merge(P(obj).GetAnnotations(), labels.Set{core.LogicalClusterPathAnnotationKey: found.Path.String()}))
		}
		objects = append(objects, found.Objects...)
		if found.Refused {
			refused++
		}
		if found.Err != nil {
			failures = append(failures, found.Err)
		}
	}
	notes := cmd.ErrOrStderr()
	if len(objects) == 0 && l.isTable() {
		fmt.Fprintf(notes, "No %s found in or under %s.\n", l.plural, w.Path)
	}
	if err := l.print(cmd.OutOrStdout(), objects, l.surveyColumns); err != nil {
		failures = append(failures, err)
	}
	if refused > 0 {
		fmt.Fprintf(notes, "warning: you may not list the %s, or the child workspaces, in %d of the %d workspaces found\n", l.plural, refused, len(findings))
	}
	for _, err := range failures {
		fmt.Fprintln(notes, "error:", harmlessLine(command.OneLine(err)))
	}
	if len(failures) > 0 {
		return command.Exit{Code: 1}
	}
	return nil
}

func (l listing[T, P]) print(out io.Writer, objects []*T, columns []column) error {
	if l.isTable() {
		l.table.Wide = l.out.format() == "wide"
		return l.printTable(out, objects, columns, l.table)
	}
	var text bytes.Buffer
	if err := l.encode(&text, objects); err != nil {
		return errors.New(harmlessText(err.Error())) // a template's error quotes the objects
	}
	_, err := io.WriteString(out, harmlessText(text.String()))
	return err
}

func (l listing[T, P]) encode(out io.Writer, objects []*T) error {
	show, err := l.out.printer(out)
	if err != nil {
		return err
	}
	items := []T{}
	for _, obj := range objects {
		if l.out.format() != "name" {
			P(obj).SetManagedFields(nil)
			items = append(items, *obj)
		} else if err := show(P(obj)); err != nil {
			return err
		}
	}
	if l.out.format() == "name" {
		return nil
	}
	list := l.newList(items)
	if format := strings.ToLower(l.out.format()); format == "yaml" || format == "kyaml" {
		list.GetObjectKind().SetGroupVersionKind(v1alpha1.SchemeGroupVersion.WithKind(l.kind.Name + "List"))
		return printYAML(out, list, format == "kyaml")
	}
	return show(list)
}
