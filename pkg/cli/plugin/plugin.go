// Package plugin is the command line of kubectl-slipway.
//
// Most commands are in the file of their name. sleep and wake are in power.go, and audit is in logs.go. runner.go
// connects a command to the user's workspace, and package userclient has the API calls and the waits.
//
// The plugin imports no server package, so that it builds for every system that kubectl does. Everything that it does,
// except forward, export and import, can also be done with plain kubectl.
package plugin

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/pkg/cli/internal/command"
)

// Main runs the kubectl-slipway program, and returns its exit code. Under the name kubectl_complete-slipway, it
// completes a command line for kubectl instead.
func Main() int {
	root := newRootCommand()
	if strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe") == command.Completer {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	return command.Execute(root)
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-slipway",
		Short: "Create and use k3s clusters in a kcp workspace",
		Long: `Create and use k3s clusters in a kcp workspace.

Commands act on the workspace that your kubeconfig points to or, after kubectl slipway use, on the
workspace of the cluster in use. To get a first cluster:

  kubectl slipway bind
  kubectl slipway create dev
  kubectl slipway use dev
  kubectl get namespaces`,
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl slipway"},
	}

	flags := genericclioptions.NewConfigFlags(false)
	flags.Namespace = nil // every kind is cluster-scoped
	flags.CacheDir = nil  // nothing is cached
	flags.AddFlags(root.PersistentFlags())

	root.AddCommand(
		newAuditCommand(flags),
		newBindCommand(flags),
		newCatalogCommand(flags),
		newCloneCommand(flags),
		newCreateCommand(flags),
		newDeleteCommand(flags),
		newForwardCommand(flags),
		newJoinCommand(flags),
		newKubeconfigCommand(flags),
		newListCommand(flags),
		newLoadCommand(flags),
		newLogsCommand(flags),
		newQuotaCommand(flags),
		newRestoreCommand(flags),
		newRevokeCommand(flags),
		newRollCommand(flags),
		newRunCommand(flags),
		newSecretCommand(flags),
		newSleepCommand(flags),
		newSnapshotCommand(flags),
		newUndeleteCommand(flags),
		newUseCommand(flags),
		newWakeCommand(flags),
		command.Version(),
	)
	addCompletion(root, flags)
	return root
}
