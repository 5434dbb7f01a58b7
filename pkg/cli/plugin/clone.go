package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/userclient"
)

func newCloneCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "clone SOURCE NAME",
		Short: "Create a cluster as a copy of a Snapshot or of another cluster",
		Long: `Create a cluster as a copy of a Snapshot or of another cluster. The clone has the same objects, but
its own id, keys and kubeconfig.

SOURCE names a Snapshot or, if there is none of that name, a Cluster. Write snapshot/NAME or
cluster/NAME to choose. A cluster is copied through a temporary Snapshot, which is deleted once the
clone has its data.

The clone inherits spec.secrets, adminAccess, nodeAccess and apiServer, unless a flag sets them.`,
		Example: "  kubectl slipway clone dev try-it --ttl 2h",
		Args:    command.Args(2, 2),
	}
	o := newCreateOptions(cmd, flags)
	return o.run(o.clone)
}

func (o *createOptions) clone(ctx context.Context, w *workspace) error {
	// The dry run comes first, so that no snapshot is taken for a Cluster that kcp would reject.
	if _, err := w.Clusters.DryRun(ctx, &o.cluster); err != nil {
		return err
	}
	snapshot, isTemporary, err := ensureSourceSnapshot(ctx, w, o.args[0], o.cmd.ErrOrStderr())
	if err != nil {
		return err
	}

	o.cluster.Spec.From.Snapshot = snapshot.Name
	err = o.create(ctx, w)
	if !isTemporary {
		return err
	}

	ctx, cancel := o.withTimeout(o.cmd.Context()) // the creation may have used up the first timeout
	defer cancel()
	_, isRefused := errors.AsType[*userclient.LimitError](err)
	_, templateFailed := errors.AsType[*userclient.TemplateError](err)
	if isRefused || templateFailed || (err == nil && o.wait && w.Clusters.WaitForClone(ctx, o.cluster.Name)) {
		return errors.Join(err, w.Snapshots.Delete(ctx, snapshot.Name, snapshot.UID))
	}
	o.cmd.PrintErrf("The clone starts from the Snapshot %[1]s. To remove that later: kubectl delete snapshot %[1]s\n",
		snapshot.Name)
	return err
}

// ensureSourceSnapshot returns the Snapshot that source names. If source names a Cluster, it takes a temporary one.
func ensureSourceSnapshot(
	ctx context.Context, w *workspace, source string, stderr io.Writer,
) (snapshot *v1alpha1.Snapshot, isTemporary bool, err error) {
	snapshot, cluster, err := findSource(ctx, w, source, stderr)
	if cluster != nil {
		snapshot, err = w.Snapshots.Take(ctx, cluster, "")
	}
	return snapshot, cluster != nil, err
}

// findSource returns either the Snapshot or the Cluster that source names.
func findSource(
	ctx context.Context, w *workspace, source string, stderr io.Writer,
) (*v1alpha1.Snapshot, *v1alpha1.Cluster, error) {
	clusterName, snapshotName := trimKind(source, "cluster"), trimKind(source, "snapshot")
	if clusterName == source { // there is no "cluster/" prefix, so a Snapshot takes precedence
		snapshot, err := w.Snapshots.WaitForTaken(ctx, snapshotName, stderr)
		if snapshotName != source || !errors.Is(err, userclient.ErrSnapshotNotFound) {
			return snapshot, nil, err
		}
		if _, err := w.Clusters.Get(ctx, clusterName); apierrors.IsNotFound(err) {
			return nil, nil, fmt.Errorf(
				"there is no Snapshot and no Cluster %q in %s: see kubectl get snapshots,clusters", source, w.Path)
		}
	}
	cluster, err := getClusterWithData(ctx, w, clusterName)
	return nil, cluster, err
}
