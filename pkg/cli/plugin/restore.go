package plugin

import (
	"context"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

type restoreOptions struct {
	*runner
	version string
	wait    bool
}

func newRestoreCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore CLUSTER SNAPSHOT",
		Short: "Replace a cluster's objects with those of a Snapshot",
		Long: `Replace a cluster's objects with those of a Snapshot.

The cluster's current objects are first saved in a new Snapshot, whose name is printed. To undo the
restore, restore that Snapshot. None is taken if the current data cannot be read, or if the operator
keeps no deleted data.

The control plane restarts. Kubeconfigs and nodes keep working, and clients that were watching list
again.`,
		Example: "  kubectl slipway restore dev before-the-change",
		Args:    command.Args(2, 2),
	}
	o := &restoreOptions{runner: newRunner(cmd, flags).withOutput("restored")}
	cmd.Flags().StringVar(&o.version, "version", "",
		"also pin the cluster to a k3s version, which may be as old as the Snapshot's")
	cmd.Flags().BoolVar(&o.wait, "wait", true, "wait until the cluster is Ready again")

	return o.runInBoundWorkspace(func(ctx context.Context, w *workspace) error {
		if !o.wait {
			o.out.setVerb("is to be restored")
		}
		return o.printResult(o.restore(ctx, w, o.args[0], trimKind(o.args[1], "snapshot")))
	})
}

func (o *restoreOptions) restore(ctx context.Context, w *workspace, name, snapshot string) (*v1alpha1.Cluster, error) {
	stderr := o.cmd.ErrOrStderr()
	before, err := getCluster(ctx, w, name)
	if err != nil {
		return nil, err
	}
	if _, err := w.Snapshots.WaitForTaken(ctx, snapshot, stderr); err != nil {
		return nil, err
	}

	cluster, err := w.Clusters.Restore(ctx, before, snapshot, o.version)
	if err != nil || !o.wait {
		return cluster, err
	}
	cluster, err = w.Clusters.WaitForRestore(ctx, cluster, before.Spec.Version, stderr)
	if err != nil || cluster.Spec.Power == v1alpha1.PowerOff {
		return cluster, err
	}
	cluster, err = w.Clusters.WaitForReady(ctx, cluster, stderr)
	if err != nil || o.version == "" {
		return cluster, err
	}
	return w.Clusters.WaitForRoll(ctx, cluster, stderr)
}
