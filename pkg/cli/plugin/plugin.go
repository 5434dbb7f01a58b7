// Package plugin is the command line of kubectl-slipway.
//
// It imports no server package, so that it builds for every system that kubectl does, and whatever it
// does can be done with plain kubectl too.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/userclient"
)

// Main is all of the kubectl-slipway program, and returns its exit code.
func Main() int {
	flags := genericclioptions.NewConfigFlags(false)
	flags.Namespace, flags.CacheDir = nil, nil // every kind is cluster-scoped, and nothing is cached
	root := &cobra.Command{
		Use:         "kubectl-slipway",
		Short:       "Create and use k3s clusters in a kcp workspace",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl slipway"},
	}
	flags.AddFlags(root.PersistentFlags())
	root.AddCommand(
		bindCommand(flags), createCommand(flags), listCommand(flags), deleteCommand(flags), kubeconfigCommand(flags), runCommand(flags),
		logsCommand(flags), auditCommand(flags), secretCommand(flags),
		catalogCommand(flags), sleepCommand(flags), wakeCommand(flags), rollCommand(flags),
		joinCommand(flags), loadCommand(flags), snapshotCommand(flags), restoreCommand(flags), cloneCommand(flags),
		command.Version(),
	)
	return command.Execute(root)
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

// patience is the --timeout flag.
type patience time.Duration

func timeoutFlag(cmd *cobra.Command) *patience {
	p := patience(5 * time.Minute)
	cmd.Flags().Var(&p, "timeout", "how long to wait; 0 is without end")
	return &p
}

func (p *patience) String() string { return time.Duration(*p).String() }
func (p *patience) Type() string   { return "duration" }

func (p *patience) Set(text string) error {
	d, err := time.ParseDuration(text)
	if d < 0 {
		return errors.New("it cannot be negative")
	}
	*p = patience(d)
	return err
}

func (p *patience) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if *p == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, time.Duration(*p))
}
