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
)

type listing struct {
	selector string
	all      bool
	table    printers.PrintOptions
	out      output
}

func listCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List this workspace's Clusters", Args: command.Args(0, 0)}
	l := listing{out: newOutput(cmd, "")}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := l.validate(); err != nil {
			return err
		} else if l.all {
			return l.everywhere(cmd, flags)
		}
		w, err := enterBound(cmd.Context(), flags, "")
		if err != nil {
			return err
		}
		clusters, err := w.Clusters.List(cmd.Context(), metav1.ListOptions{LabelSelector: l.selector})
		if err != nil {
			return err
		}
		if len(clusters) == 0 && l.isTable() {
			fmt.Fprintf(cmd.ErrOrStderr(), "No Clusters found in %s.\n", w.Path)
		}
		return l.print(cmd.OutOrStdout(), clusters, workspaceColumns)
	}
	f := cmd.Flags()
	f.Lookup("output").Usage += " Also: wide."
	f.StringVarP(&l.selector, "selector", "l", "", "list only the Clusters with these labels")
	f.BoolVarP(&l.all, "all-workspaces", "A", false, "also list those of every workspace under this one that you may see")
	f.BoolVar(&l.table.NoHeaders, "no-headers", false, "leave out the table's first line")
	return cmd
}

func (l listing) isTable() bool { return l.out.format() == "" || l.out.format() == "wide" }

// validate finds what would otherwise fail in each workspace, or only after the last.
func (l listing) validate() error {
	if _, err := labels.Parse(l.selector); err != nil {
		return fmt.Errorf("--selector: %w", err)
	} else if l.isTable() {
		return nil
	}
	_, err := l.out.printer(io.Discard)
	return err
}

func (l listing) everywhere(cmd *cobra.Command, flags *genericclioptions.ConfigFlags) error {
	w, err := enter(flags)
	if err != nil {
		return err
	}
	findings, err := w.Survey(cmd.Context(), l.selector)
	if err != nil {
		return err
	}
	var (
		clusters []*v1alpha1.Cluster
		refused  int
		failures []error
	)
	for _, found := range findings {
		for _, c := range found.Clusters {
			metav1.SetMetaDataAnnotation(&c.ObjectMeta, core.LogicalClusterPathAnnotationKey, found.Path.String()) // over any that a tenant wrote
		}
		clusters = append(clusters, found.Clusters...)
		if found.Refused {
			refused++
		}
		if found.Err != nil {
			failures = append(failures, found.Err)
		}
	}
	notes := cmd.ErrOrStderr()
	if len(clusters) == 0 && l.isTable() {
		fmt.Fprintf(notes, "No Clusters found in or under %s.\n", w.Path)
	}
	if err := l.print(cmd.OutOrStdout(), clusters, surveyColumns); err != nil {
		failures = append(failures, err)
	}
	if refused > 0 {
		fmt.Fprintf(notes, "warning: you may not list the Clusters, or the child workspaces, in %d of the %d workspaces found\n", refused, len(findings))
	}
	for _, err := range failures {
		fmt.Fprintln(notes, "error:", harmlessLine(command.OneLine(err)))
	}
	if len(failures) > 0 {
		return command.Exit{Code: 1}
	}
	return nil
}

func (l listing) print(out io.Writer, clusters []*v1alpha1.Cluster, columns []column) error {
	if l.isTable() {
		l.table.Wide = l.out.format() == "wide"
		return printTable(out, clusters, columns, l.table)
	}
	var text bytes.Buffer
	if err := l.encode(&text, clusters); err != nil {
		return errors.New(harmlessText(err.Error())) // a template's error quotes the objects
	}
	_, err := io.WriteString(out, harmlessText(text.String()))
	return err
}

func (l listing) encode(out io.Writer, clusters []*v1alpha1.Cluster) error {
	show, err := l.out.printer(out)
	if err != nil {
		return err
	}
	list := &v1alpha1.ClusterList{Items: []v1alpha1.Cluster{}}
	for _, c := range clusters {
		if l.out.format() != "name" {
			c.ManagedFields = nil
			list.Items = append(list.Items, *c)
		} else if err := show(c); err != nil {
			return err
		}
	}
	if l.out.format() == "name" {
		return nil
	}
	if format := strings.ToLower(l.out.format()); format == "yaml" || format == "kyaml" {
		list.SetGroupVersionKind(v1alpha1.SchemeGroupVersion.WithKind("ClusterList"))
		return printYAML(out, list, format == "kyaml")
	}
	return show(list)
}
