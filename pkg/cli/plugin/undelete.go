package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

func newUndeleteCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undelete NAME",
		Short: "Bring back a deleted cluster",
		Long: `Bring back a deleted cluster, with its data, its id and its spec. Its ttl is removed.

NAME is the name that the cluster had, and picks the one that was deleted last. For an earlier one,
give its name from kubectl slipway list --deleted.

The admin kubeconfig that was valid at the deletion works again. Credentials, NodePools and nodes do
not come back: create them again.`,
		Example: "  kubectl slipway undelete dev\n  kubectl slipway undelete dev-3k9x2m7q --name dev-old",
		Args:    command.Args(1, 1),
	}
	r := newRunner(cmd, flags).withOutput("undeleted")
	newName := cmd.Flags().String("name", "", "bring it back under this name (default: the name that it had)")
	wait := cmd.Flags().Bool("wait", true, "wait until the cluster is Ready")

	r.complete = func() error {
		if cmd.Flags().Changed("name") && *newName == "" {
			return errors.New("--name is empty")
		}
		r.args[0] = trimKind(trimKind(r.args[0], "cluster"), "deletedcluster")
		return nil
	}
	return r.runInBoundWorkspace(func(ctx context.Context, w *workspace) error {
		deleted, err := findLastDeleted(ctx, w, r.args[0])
		if err != nil {
			return err
		}
		cmd.PrintErrf("Undeleting %s, which was deleted %s ago.\n",
			deleted.Name, age(deleted.Status.DeletedAt.Time))

		cluster, err := w.DeletedClusters.Undelete(ctx, deleted, cmp.Or(*newName, deleted.Status.ClusterName))
		switch {
		case err != nil:
			return fmt.Errorf("cannot undelete %s: %w", r.args[0], err)
		case !*wait:
			return r.print(cluster)
		case cluster.Spec.Power == v1alpha1.PowerOff:
			return r.printResult(w.Clusters.WaitForData(ctx, cluster))
		}
		return r.printResult(w.Clusters.WaitForReady(ctx, cluster, cmd.ErrOrStderr()))
	})
}

// findLastDeleted returns the most recent DeletedCluster for a name. It first waits for a deletion that is in progress,
// because it would otherwise find an earlier cluster of that name.
func findLastDeleted(ctx context.Context, w *workspace, name string) (*v1alpha1.DeletedCluster, error) {
	cluster, err := w.Clusters.Get(ctx, name)
	if err == nil && cluster.DeletionTimestamp != nil {
		err = w.Clusters.WaitForDeletion(ctx, cluster)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}

	matches, err := w.DeletedClusters.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	if len(matches) == 0 {
		return nil, fmt.Errorf("no deleted Cluster %q is kept in %s: see kubectl slipway list --deleted", name, w.Path)
	}
	return matches[0], nil
}
