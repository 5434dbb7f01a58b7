// Package plugin is the command line of kubectl-slipway.
//
// It imports no server package, so that it builds for every system that kubectl does, and whatever it
// does can be done with plain kubectl too.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/userclient"
)

// Main is all of the kubectl-slipway program, and returns its exit code.
// Called by the name kubectl_complete-slipway, it completes a command line for kubectl.
func Main() int {
	root := rootCommand()
	if strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe") == command.Completer {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	return command.Execute(root)
}

func rootCommand() *cobra.Command {
	flags := genericclioptions.NewConfigFlags(false)
	flags.Namespace, flags.CacheDir = nil, nil // every kind is cluster-scoped, and nothing is cached
	root := &cobra.Command{
		Use:         "kubectl-slipway",
		Short:       "Create and use k3s clusters in a kcp workspace",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl slipway"},
	}
	flags.AddFlags(root.PersistentFlags())
	root.AddCommand(
		bindCommand(flags), createCommand(flags), listCommand(flags), deleteCommand(flags), undeleteCommand(flags),
		kubeconfigCommand(flags), runCommand(flags), logsCommand(flags), auditCommand(flags), secretCommand(flags),
		catalogCommand(flags), sleepCommand(flags), wakeCommand(flags), rollCommand(flags),
		joinCommand(flags), loadCommand(flags), snapshotCommand(flags), restoreCommand(flags), cloneCommand(flags),
		command.Version(),
	)
	addCompletion(root, flags)
	return root
}

// workspace is the one that the user's kubeconfig leads to.
type workspace struct{ *userclient.Workspace }

func enter(flags *genericclioptions.ConfigFlags) (workspace, error) {
	config, err := flags.ToRESTConfig()
	// With no kubeconfig at all, kubectl's loader falls back on a local port.
	if clientcmd.IsEmptyConfig(err) || (err == nil && config.Host == clientcmd.ClusterDefaults.Server) {
		return workspace{}, errors.New("no kcp is named: give a workspace's kubeconfig in --kubeconfig or $KUBECONFIG")
	} else if err != nil {
		return workspace{}, err
	}
	w, err := userclient.Enter(config)
	return workspace{w}, err
}

// enterBound is enter, for a workspace that has to be bound.
func enterBound(ctx context.Context, flags *genericclioptions.ConfigFlags, about string) (workspace, error) {
	w, err := enter(flags)
	if err != nil {
		return w, err
	}
	return w, w.CheckBound(ctx, about)
}

// checkTTL says in the flag's terms what the schema would in the field's.
func checkTTL(ttl time.Duration) error {
	if ttl < 10*time.Second {
		return fmt.Errorf("--ttl %s is too short: give at least 10s", ttl)
	}
	return nil
}
