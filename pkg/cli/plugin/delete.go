package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

// deletion is one run of the delete command.
type deletion struct {
	wait, purge, ignoreMissing bool

	workspace workspace
	show      func(runtime.Object) error
	notes     io.Writer
	// clusters and purged are what kcp has accepted to delete.
	clusters []*v1alpha1.Cluster
	purged   []*v1alpha1.DeletedCluster
}

func deleteCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	d := &deletion{}
	cmd := &cobra.Command{
		Use:   "delete NAME...",
		Short: "Delete Clusters, which undelete can bring back",
		Long: `Delete Clusters. Each is kept for 7 days, or as long as the operator has chosen, and
kubectl slipway undelete brings it back.

--purge keeps nothing. Given a name from kubectl slipway list --deleted, it destroys that deleted
Cluster. Snapshots stay in either case.`,
		Args: command.Args(1, -1),
	}
	out, timeout := newOutput(cmd, "deleted"), timeoutFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) (err error) {
		if d.show, err = out.printer(cmd.OutOrStdout()); err != nil {
			return err
		}
		d.notes = cmd.ErrOrStderr()
		ctx, cancel := timeout.bound(cmd.Context())
		defer cancel()
		if d.workspace, err = enterBound(ctx, flags, names[0]); err != nil {
			return err
		}
		for _, name := range names {
			err = errors.Join(err, d.request(ctx, name))
		}
		return errors.Join(err, d.report(ctx))
	}
	cmd.Flags().BoolVar(&d.wait, "wait", true, "wait until the Cluster has gone")
	cmd.Flags().BoolVar(&d.purge, "purge", false, "destroy the data at once, so that it cannot be undeleted")
	cmd.Flags().BoolVar(&d.ignoreMissing, "ignore-not-found", false, "succeed for a Cluster that does not exist")
	return cmd
}

// request asks kcp to delete what a name stands for.
func (d *deletion) request(ctx context.Context, name string) error {
	w := d.workspace
	cluster, err := w.Clusters.Get(ctx, name)
	switch {
	case apierrors.IsNotFound(err) && d.purge:
		return d.purgeKept(ctx, name)
	case err == nil && d.purge:
		err = w.Purge(ctx, cluster)
	case err == nil:
		err = w.Clusters.Delete(ctx, name, cluster.UID)
	}
	if apierrors.IsNotFound(err) {
		return d.missing(name)
	}
	if err == nil {
		d.clusters = append(d.clusters, cluster)
	}
	return err
}

// purgeKept destroys a DeletedCluster. It never goes by a Cluster's name: a second run of a purge would then destroy the
// earlier clusters that had it.
func (d *deletion) purgeKept(ctx context.Context, name string) error {
	all, err := d.workspace.FindDeleted(ctx, name)
	if err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	i := slices.IndexFunc(all, func(kept *v1alpha1.DeletedCluster) bool { return kept.Name == name })
	switch {
	case len(all) == 0:
		return d.missing(name)
	case i < 0 && d.ignoreMissing:
		fmt.Fprintf(d.notes, "Deleted Clusters called %s are still kept: see kubectl slipway list --deleted\n", name)
		return nil
	case i < 0:
		return fmt.Errorf("there is no Cluster %q in %s: to destroy the last deleted one, run kubectl slipway delete --purge %s", name, d.workspace.Path, all[0].Name)
	}
	if err := d.workspace.DeletedClusters().Delete(ctx, name, all[i].UID); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	d.purged = append(d.purged, all[i])
	return nil
}

func (d *deletion) missing(name string) error {
	if d.ignoreMissing {
		return nil
	}
	return d.workspace.NoSuchCluster(name)
}

// report prints what has been deleted, after it has gone if the user waits.
func (d *deletion) report(ctx context.Context) (err error) {
	for _, cluster := range d.clusters {
		if d.wait {
			if failure := d.workspace.AwaitGone(ctx, cluster); failure != nil {
				return errors.Join(err, failure)
			}
		}
		err = errors.Join(err, d.show(cluster))
		if d.wait {
			d.noteKept(ctx, cluster)
		}
	}
	for _, kept := range d.purged {
		if d.wait {
			if failure := d.workspace.AwaitPurged(ctx, kept); failure != nil {
				return errors.Join(err, failure)
			}
		}
		err = errors.Join(err, d.show(kept))
	}
	return err
}

// noteKept says what is kept under the name of a Cluster that has gone.
func (d *deletion) noteKept(ctx context.Context, cluster *v1alpha1.Cluster) {
	kept, err := d.workspace.FindDeleted(ctx, cluster.Name)
	i := slices.IndexFunc(kept, func(k *v1alpha1.DeletedCluster) bool { return k.Status.ClusterID == cluster.Status.ID })
	switch {
	case err != nil: // the user may have no right to see them
	case d.purge && len(kept) > 0:
		fmt.Fprintf(d.notes, "%s is gone for good. Earlier Clusters of that name are still kept: see kubectl slipway list --deleted\n", cluster.Name)
	case d.purge || cluster.PurgesOnDeletion():
		fmt.Fprintf(d.notes, "%s is gone for good.\n", cluster.Name)
	case i >= 0 && kept[i].Status.ExpiresAt != nil:
		fmt.Fprintf(d.notes, "To bring it back before %s, run: kubectl slipway undelete %s\n", kept[i].Status.ExpiresAt.Format(time.RFC3339), cluster.Name)
	case i < 0 && cluster.Status.Version != "":
		fmt.Fprintf(d.notes, "warning: %s cannot be undeleted: its data was damaged, or the operator keeps none\n", cluster.Name)
	}
}
