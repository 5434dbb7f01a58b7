package plugin

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"slipway.dev/slipway/pkg/internal/kube"
)

// completionTimeout is short, because the user's shell is blocked meanwhile.
const completionTimeout = 3 * time.Second

// addCompletion completes the names of the workspace's objects, wherever a command takes an existing one.
func addCompletion(root *cobra.Command, flags *configFlags) {
	clusters := completeNames(flags, kube.Clusters.Resource)
	snapshots := completeNames(flags, kube.Snapshots.Resource)
	nothing := cobra.NoFileCompletions
	remainingClusters := func(cmd *cobra.Command, args []string, prefix string) ([]string, directive) {
		names, d := clusters(cmd, args, prefix)
		return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(args, name) }), d
	}

	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "kubeconfig", "use", "logs", "audit", "sleep", "wake", "roll", "join", "snapshot":
			completeArgs(cmd, clusters, nothing)
		case "delete":
			completeArgs(cmd, remainingClusters)
		case "forward":
			completeArgs(cmd, clusters, nothing)
		case "undelete":
			completeArgs(cmd, completeNames(flags, kube.DeletedClusters.Resource), nothing)
		case "load":
			completeArgs(cmd, clusters, cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)) // files
		case "restore":
			completeArgs(cmd, clusters, snapshots, nothing)
		case "clone":
			completeArgs(cmd, completeNames(flags, kube.Clusters.Resource, kube.Snapshots.Resource), nothing)
		case "bind", "catalog", "create", "list", "version":
			completeArgs(cmd, nothing)
		}
		// These fail for a command without the flag.
		_ = cmd.RegisterFlagCompletionFunc("from-snapshot", snapshots)
		_ = cmd.RegisterFlagCompletionFunc("role", cobra.FixedCompletions(roles, cobra.ShellCompDirectiveNoFileComp))
	}
}

type directive = cobra.ShellCompDirective

// completeArgs takes one function for each positional argument. The last one also completes any further arguments.
func completeArgs(cmd *cobra.Command, byPosition ...cobra.CompletionFunc) {
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]string, directive) {
		return byPosition[min(len(args), len(byPosition)-1)](cmd, args, prefix)
	}
}

// completeNames completes the names of the resources' objects. It offers nothing if kcp does not answer, and leaves it
// to the command itself to report why.
func completeNames(flags *configFlags, resources ...schema.GroupVersionResource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) (names []string, _ directive) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		w, err := newWorkspace(flags)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}

		for _, resource := range resources {
			list, err := w.Dynamic.Resource(resource).List(ctx, metav1.ListOptions{})
			if err != nil {
				continue
			}
			for _, item := range list.Items {
				if name := item.GetName(); strings.HasPrefix(name, prefix) {
					names = append(names, name)
				}
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
