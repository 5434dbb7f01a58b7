package plugin

import (
	"context"
	"io"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

func restoreCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var (
		version string
		wait    bool
	)
	cmd := &cobra.Command{
		Use:   "restore CLUSTER SNAPSHOT",
		Short: "Replace a cluster's objects with a Snapshot's",
		Long: `Replace a cluster's objects with a Snapshot's.

What the cluster has now is first saved in a Snapshot, unless it cannot be read or the operator keeps
nothing. Its name is printed: restore that one to undo the restore.

The control plane restarts. Its kubeconfigs and its nodes stay, and clients that were watching list again.`,
		Args: command.Args(2, 2),
	}
	a := newAction(cmd, flags, "restored")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !wait {
			a.out.flags.NamePrintFlags.Operation = "is to be restored"
		}
		return a.run(cmd, args[0], func(ctx context.Context, w workspace) (runtime.Object, error) {
			return w.restore(ctx, args[0], bareName(args[1], "snapshot"), version, wait, cmd.ErrOrStderr())
		})
	}
	cmd.Flags().StringVar(&version, "version", "", "pin the cluster to a k3s version, which may be as old as the Snapshot's")
	cmd.Flags().BoolVar(&wait, "wait", true, "wait until the cluster is Ready again")
	return cmd
}

func (w workspace) restore(ctx context.Context, name, snapshot, version string, wait bool, progress io.Writer) (*v1alpha1.Cluster, error) {
	before, err := w.existing(ctx, name)
	if err != nil {
		return nil, err
	} else if _, err := w.TakenSnapshot(ctx, snapshot, progress); err != nil {
		return nil, err
	}
	cluster, err := w.Restore(ctx, before, snapshot, version)
	if err != nil || !wait {
		return cluster, err
	}
	if cluster, err = w.AwaitRestored(ctx, cluster, before.Spec.Version, progress); err != nil || cluster.Spec.Power == v1alpha1.PowerOff {
		return cluster, err
	}
	if cluster, err = w.AwaitReady(ctx, cluster, progress); err == nil && version != "" {
		return w.AwaitRolled(ctx, cluster, progress)
	}
	return cluster, err
}
