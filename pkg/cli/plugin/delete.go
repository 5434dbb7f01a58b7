package plugin

import (
	"errors"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

func deleteCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var wait, ignoreMissing bool
	cmd := &cobra.Command{Use: "delete NAME...", Short: "Delete Clusters, with all their data", Args: command.Args(1, -1)}
	out, timeout := newOutput(cmd, "deleted"), timeoutFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		show, err := out.printer(cmd.OutOrStdout())
		if err != nil {
			return err
		}
		ctx, cancel := timeout.bound(cmd.Context())
		defer cancel()
		w, err := enterBound(ctx, flags, names[0])
		if err != nil {
			return err
		}
		var (
			deleted  []*v1alpha1.Cluster
			failures error
		)
		for _, name := range names {
			cluster, err := w.Clusters.Get(ctx, name)
			if err == nil {
				err = w.Clusters.Delete(ctx, name, cluster.UID)
			}
			switch {
			case err == nil:
				deleted = append(deleted, cluster)
			case !apierrors.IsNotFound(err):
				failures = errors.Join(failures, err)
			case !ignoreMissing:
				failures = errors.Join(failures, w.NoSuchCluster(name))
			}
		}
		for _, cluster := range deleted {
			if wait {
				if err := w.AwaitGone(ctx, cluster); err != nil {
					return errors.Join(failures, err)
				}
			}
			failures = errors.Join(failures, show(cluster))
		}
		return failures
	}
	cmd.Flags().BoolVar(&wait, "wait", true, "wait until the data has been removed")
	cmd.Flags().BoolVar(&ignoreMissing, "ignore-not-found", false, "succeed for a Cluster that does not exist")
	return cmd
}
