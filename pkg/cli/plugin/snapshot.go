package plugin

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/userclient"
)

func newSnapshotCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "snapshot CLUSTER [NAME]",
		Short: "Save a cluster's objects in a Snapshot",
		Long: `Save a cluster's objects in a Snapshot. The cluster keeps serving meanwhile.

To use a Snapshot, see kubectl slipway restore and kubectl slipway clone.

For a cluster that is called export or import, write kubectl slipway snapshot -- CLUSTER.`,
		Example: "  kubectl slipway snapshot dev before-the-change\n  kubectl get snapshots",
		Args:    command.Args(1, 2),
	}
	cmd.AddCommand(newSnapshotExportCommand(flags), newSnapshotImportCommand(flags))
	r := newRunner(cmd, flags).withOutput("created")
	name := cmd.Flags().String("name", "", "the same as NAME (default: the cluster's name and a random suffix)")
	wait := cmd.Flags().Bool("wait", true, "wait until the Snapshot is stored")

	r.complete = func() error {
		if len(r.args) > 1 {
			if *name != "" {
				return errors.New("the Snapshot's name is given twice")
			}
			*name = r.args[1]
		}
		return nil
	}
	return r.runInBoundWorkspace(func(ctx context.Context, w *workspace) error {
		cluster, err := getClusterWithData(ctx, w, r.args[0])
		if err != nil {
			return err
		}
		created, err := w.Snapshots.Take(ctx, cluster, *name)
		if err != nil || !*wait {
			return r.printResult(created, err)
		}
		stored, err := w.Snapshots.WaitForReady(ctx, created, cmd.ErrOrStderr())
		if err == nil || errors.Is(err, userclient.ErrDeleted) || errors.Is(err, userclient.ErrSnapshotFailed) {
			return r.printResult(stored, err)
		}
		refusal, isRefused := errors.AsType[*userclient.LimitError](err)
		if isRefused && w.Snapshots.DeleteRefused(ctx, refusal) == nil {
			return fmt.Errorf("no snapshot was taken: %w", refusal)
		}
		return fmt.Errorf("%w; it is retried until you run kubectl delete snapshot %s", err, created.Name)
	})
}

// getClusterWithData returns a Cluster, unless the provider could never take a snapshot of it.
func getClusterWithData(ctx context.Context, w *workspace, clusterName string) (*v1alpha1.Cluster, error) {
	cluster, err := getCluster(ctx, w, clusterName)
	switch {
	case err != nil:
		return nil, err
	case cluster.DeletionTimestamp != nil:
		return nil, fmt.Errorf("cluster %s is being deleted", clusterName)
	case cluster.Spec.Power == v1alpha1.PowerOff && cluster.Status.Version == "":
		return nil, fmt.Errorf("cluster %s has never run, and has no data", clusterName)
	}
	return cluster, nil
}
