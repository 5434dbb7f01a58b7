package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/userclient"
	"slipway.dev/slipway/pkg/internal/client/usercontext"
)

type deleteOptions struct {
	*runner
	wait, purge, ignoreNotFound bool

	// listKept lists the DeletedClusters once for all names, because a workspace can hold thousands.
	listKept func() ([]*v1alpha1.DeletedCluster, error)

	// clusters and deletedClusters are the objects whose deletion kcp has accepted.
	clusters        []*v1alpha1.Cluster
	deletedClusters []*v1alpha1.DeletedCluster
	// gone names the Clusters that are being deleted, and those that somebody else has deleted already.
	gone []string
}

func newDeleteCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete NAME...",
		Short: "Delete clusters (undelete brings them back)",
		Long: `Delete clusters. The data of each is kept for 7 days, or as long as the operator has chosen. Until
then, kubectl slipway undelete brings it back.

With --purge, the data is destroyed at once. To destroy the data of a cluster that you deleted
earlier, give --purge and its name from kubectl slipway list --deleted.

In either case, a cluster's Snapshots stay, and its contexts are removed from your kubeconfig.`,
		Args: command.Args(1, -1),
	}
	o := &deleteOptions{runner: newRunner(cmd, flags).withOutput("deleted")}
	f := cmd.Flags()
	f.BoolVar(&o.wait, "wait", true, "wait until the cluster is gone")
	f.BoolVar(&o.purge, "purge", false, "destroy the data at once; this cannot be undone")
	f.BoolVar(&o.ignoreNotFound, "ignore-not-found", false, "succeed if a cluster does not exist")

	return o.runInBoundWorkspace(func(ctx context.Context, w *workspace) (err error) {
		o.listKept = sync.OnceValues(func() ([]*v1alpha1.DeletedCluster, error) {
			return w.DeletedClusters.ListRecoverable(ctx)
		})
		for _, name := range o.args {
			err = errors.Join(err, o.requestDeletion(ctx, w, name))
		}
		if err := o.removeContexts(w); err != nil {
			cmd.PrintErrln("warning: remove the contexts from your kubeconfig:", command.OneLine(err))
		}
		return errors.Join(err, o.waitAndPrint(ctx, w))
	})
}

// removeContexts removes the deleted Clusters from the user's kubeconfig. If one was current, it switches to the
// workspace.
func (o *deleteOptions) removeContexts(w *workspace) error {
	kubeconfig, err := usercontext.Load(o.flags.ToRawKubeConfigLoader())
	if err != nil {
		return err
	}
	removed, current, err := kubeconfig.Remove(o.cmd.Context(), w.Config.Host, o.gone)
	if err != nil {
		return err
	}
	for _, name := range removed {
		o.cmd.PrintErrf("Removed the context %s.\n", name)
	}
	if current != "" {
		o.cmd.PrintErrf(usingWorkspace, w.Path, current)
	}
	return nil
}

// requestDeletion deletes the Cluster of a name or, with --purge and no such Cluster, the DeletedCluster.
func (o *deleteOptions) requestDeletion(ctx context.Context, w *workspace, name string) error {
	cluster, err := w.Clusters.Get(ctx, name)
	if apierrors.IsNotFound(err) {
		o.gone = append(o.gone, name)
	}
	switch {
	case apierrors.IsNotFound(err) && o.purge:
		return o.purgeDeletedCluster(ctx, w, name)
	case err == nil && o.purge:
		err = w.Clusters.Purge(ctx, cluster)
	case err == nil:
		err = w.Clusters.Delete(ctx, name, cluster.UID)
	}

	if apierrors.IsNotFound(err) {
		return o.notFoundError(w, name)
	}
	if err == nil {
		o.clusters, o.gone = append(o.clusters, cluster), append(o.gone, name)
	}
	return err
}

// purgeDeletedCluster deletes a DeletedCluster, and accepts only that object's own name. If it accepted the former
// Cluster's name, repeating a purge would destroy the earlier clusters of that name.
func (o *deleteOptions) purgeDeletedCluster(ctx context.Context, w *workspace, name string) error {
	kept, err := o.listKept()
	if err != nil && !apierrors.IsForbidden(err) {
		return err
	}

	matches := userclient.DeletedClustersNamed(kept, name)
	i := slices.IndexFunc(matches, func(d *v1alpha1.DeletedCluster) bool { return d.Name == name })
	switch {
	case len(matches) == 0:
		return o.notFoundError(w, name)
	case i < 0 && o.ignoreNotFound:
		o.cmd.PrintErrf("Deleted Clusters called %s are still kept: see kubectl slipway list --deleted\n", name)
		return nil
	case i < 0:
		return fmt.Errorf("there is no Cluster %q in %s: "+
			"to destroy the last deleted one, run kubectl slipway delete --purge %s", name, w.Path, matches[0].Name)
	}

	if err := w.DeletedClusters.Delete(ctx, name, matches[i].UID); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	o.deletedClusters = append(o.deletedClusters, matches[i])
	return nil
}

// notFoundError returns the error for a Cluster that does not exist, or nil with --ignore-not-found.
func (o *deleteOptions) notFoundError(w *workspace, name string) error {
	if o.ignoreNotFound {
		return nil
	}
	return w.Clusters.NotFoundError(name)
}

// waitAndPrint prints each deleted object. With --wait, it first waits until the object is gone.
func (o *deleteOptions) waitAndPrint(ctx context.Context, w *workspace) (printErr error) {
	for _, cluster := range o.clusters {
		if o.wait {
			if err := w.Clusters.WaitForDeletion(ctx, cluster); err != nil {
				return errors.Join(printErr, err)
			}
		}
		printErr = errors.Join(printErr, o.print(cluster))
		if o.wait {
			o.printUndeleteHint(ctx, w, cluster)
		}
	}

	for _, deleted := range o.deletedClusters {
		if o.wait {
			if err := w.DeletedClusters.WaitForDeletion(ctx, deleted); err != nil {
				return errors.Join(printErr, err)
			}
		}
		printErr = errors.Join(printErr, o.print(deleted))
	}
	return printErr
}

// printUndeleteHint tells the user whether a Cluster that is gone can be undeleted.
func (o *deleteOptions) printUndeleteHint(ctx context.Context, w *workspace, cluster *v1alpha1.Cluster) {
	name := cluster.Name
	kept, err := w.DeletedClusters.Find(ctx, name)
	i := slices.IndexFunc(kept, func(d *v1alpha1.DeletedCluster) bool {
		return d.Status.ClusterID == cluster.Status.ID
	})
	switch {
	case err != nil: // the user may lack the right to list DeletedClusters
	case o.purge && len(kept) > 0:
		o.cmd.PrintErrf("%s is gone for good. Earlier Clusters of that name are still kept: "+
			"see kubectl slipway list --deleted\n", name)
	case o.purge || cluster.PurgesOnDeletion():
		o.cmd.PrintErrf("%s is gone for good.\n", name)
	case i >= 0 && kept[i].Status.ExpiresAt != nil:
		o.cmd.PrintErrf("To bring it back before %s, run: kubectl slipway undelete %s\n",
			kept[i].Status.ExpiresAt.Format(time.RFC3339), name)
	case i < 0 && cluster.Status.Version != "":
		o.cmd.PrintErrf("warning: %s cannot be undeleted: "+
			"its data was damaged, or the operator keeps no deleted clusters\n", name)
	}
}
