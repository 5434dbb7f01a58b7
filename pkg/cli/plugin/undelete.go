package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

func undeleteCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var (
		newName string
		wait    bool
	)
	cmd := &cobra.Command{
		Use:   "undelete NAME",
		Short: "Bring back a deleted Cluster, with its data and its admin kubeconfig",
		Long: `Bring back the last deleted Cluster of a name, with its data, its id and its spec, but with no ttl.
For an earlier one, give its name from kubectl slipway list --deleted.

The admin kubeconfig that was valid at the deletion works again. Credentials, NodePools and nodes
went with the Cluster: create them again.`,
		Example: "  kubectl slipway undelete dev\n  kubectl slipway undelete dev-3k9x2m7q --name dev-old",
		Args:    command.Args(1, 1),
	}
	a := newAction(cmd, flags, "undeleted")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("name") && newName == "" {
			return errors.New("--name is empty")
		}
		name := bareName(bareName(args[0], "cluster"), "deletedcluster")
		return a.run(cmd, name, func(ctx context.Context, w workspace) (runtime.Object, error) {
			kept, err := w.lastDeleted(ctx, name)
			if err != nil {
				return nil, err
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "Undeleting %s, which was deleted %s ago.\n", kept.Name, duration.HumanDuration(time.Since(kept.Status.DeletedAt.Time)))
			cluster, err := w.Undelete(ctx, kept, cmp.Or(newName, kept.Status.ClusterName))
			if err != nil {
				return nil, fmt.Errorf("cannot undelete %s: %w", name, err)
			}
			if !wait {
				return cluster, nil
			}
			if cluster.Spec.Power == v1alpha1.PowerOff {
				return w.AwaitData(ctx, cluster)
			}
			return w.AwaitReady(ctx, cluster, cmd.ErrOrStderr())
		})
	}
	cmd.Flags().StringVar(&newName, "name", "", "the Cluster's name (default the one that it had)")
	cmd.Flags().BoolVar(&wait, "wait", true, "wait until the cluster is Ready")
	return cmd
}

// lastDeleted returns what is kept of the last deleted Cluster of a name. It waits for a deletion that is under way,
// or it would find an earlier one.
func (w workspace) lastDeleted(ctx context.Context, name string) (*v1alpha1.DeletedCluster, error) {
	cluster, err := w.Clusters.Get(ctx, name)
	if err == nil && cluster.DeletionTimestamp != nil {
		err = w.AwaitGone(ctx, cluster)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	kept, err := w.FindDeleted(ctx, name)
	if err != nil {
		return nil, err
	}
	if len(kept) == 0 {
		return nil, fmt.Errorf("no deleted Cluster %q is kept in %s: see kubectl slipway list --deleted", name, w.Path)
	}
	return kept[0], nil
}
