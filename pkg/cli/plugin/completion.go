package plugin

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/pkg/internal/kube"
)

// completionPatience is short, as the user's shell hangs meanwhile.
const completionPatience = 3 * time.Second

// addCompletion offers the names of the workspace's objects where a command takes one that exists.
func addCompletion(root *cobra.Command, flags *genericclioptions.ConfigFlags) {
	clusters, snapshots := namesOf(flags, kube.Clusters), namesOf(flags, kube.Snapshots)
	files := cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	either := func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		some, _ := clusters(cmd, args, prefix)
		more, directive := snapshots(cmd, args, prefix)
		return append(some, more...), directive
	}
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "kubeconfig", "logs", "audit", "sleep", "wake", "roll", "join", "snapshot":
			cmd.ValidArgsFunction = byPosition(clusters, cobra.NoFileCompletions)
		case "delete":
			cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
				names, directive := clusters(cmd, args, prefix)
				return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(args, name) }), directive
			}
		case "undelete":
			cmd.ValidArgsFunction = byPosition(namesOf(flags, kube.DeletedClusters), cobra.NoFileCompletions)
		case "load":
			cmd.ValidArgsFunction = byPosition(clusters, files)
		case "restore":
			cmd.ValidArgsFunction = byPosition(clusters, snapshots, cobra.NoFileCompletions)
		case "clone":
			cmd.ValidArgsFunction = byPosition(either, cobra.NoFileCompletions)
		case "bind", "catalog", "create", "list", "version":
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
		_ = cmd.RegisterFlagCompletionFunc("from-snapshot", snapshots) // only some have it
	}
}

// byPosition has a function for each argument. The last one serves the rest too.
func byPosition(each ...cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		return each[min(len(args), len(each)-1)](cmd, args, prefix)
	}
}

// namesOf offers nothing when kcp does not answer: the command itself will say why.
func namesOf[T any, P object[T]](flags *genericclioptions.ConfigFlags, kind kube.Kind[T]) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionPatience)
		defer cancel()
		var objects []*T
		if w, err := enter(flags); err == nil {
			objects, _ = kind.On(w.Client).List(ctx, metav1.ListOptions{})
		}
		for _, obj := range objects {
			if name := P(obj).GetName(); strings.HasPrefix(name, prefix) {
				names = append(names, name)
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
