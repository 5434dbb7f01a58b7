package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/userclient"
)

func cloneCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "clone SOURCE NAME",
		Short: "Create a Cluster with the objects of a Snapshot, or of another cluster",
		Long: `Create a Cluster with the objects of a Snapshot, or of another cluster, and an identity of its own.

SOURCE is a Snapshot's name, or else a Cluster's. snapshot/NAME and cluster/NAME say which. A cluster is
copied through a new Snapshot, which is deleted once the clone has its data.

The clone takes secrets, adminAccess, nodeAccess and apiServer from the Snapshot, unless a flag sets them.`,
		Example: "  kubectl slipway clone dev try-it --ttl 2h",
		Args:    command.Args(2, 2),
	}
	c := newCreation(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var (
			in      workspace
			interim *v1alpha1.Snapshot
		)
		err := c.run(cmd, flags, args[1], func(ctx context.Context, w workspace) error {
			// Before a snapshot is taken for nothing.
			if _, err := w.Clusters.DryRun(ctx, &c.cluster); err != nil {
				return err
			}
			source, isNew, err := w.source(ctx, args[0], cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			c.cluster.Spec.From.Snapshot = source.Name
			if isNew {
				in, interim = w, source
			}
			return nil
		})
		if interim == nil {
			return err
		}
		ctx, cancel := c.timeout.bound(cmd.Context())
		defer cancel()
		if err == nil && c.wait && in.HasSnapshotsData(ctx, args[1]) {
			return in.Snapshots().Delete(ctx, interim.Name, interim.UID)
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "The clone starts from the Snapshot %[1]s, which stays until kubectl delete snapshot %[1]s\n", interim.Name)
		return err
	}
	return cmd
}

func (w workspace) source(ctx context.Context, text string, progress io.Writer) (_ *v1alpha1.Snapshot, isNew bool, err error) {
	cluster := bareName(text, "cluster")
	if cluster == text {
		name := bareName(text, "snapshot")
		snapshot, err := w.TakenSnapshot(ctx, name, progress)
		if !errors.Is(err, userclient.ErrNoSnapshot) || name != text {
			return snapshot, false, err
		} else if _, err := w.Clusters.Get(ctx, cluster); apierrors.IsNotFound(err) {
			return nil, false, fmt.Errorf("there is no Snapshot and no Cluster %q in %s: see kubectl get snapshots,clusters", text, w.Path)
		}
	}
	snapshot, err := w.newSnapshot(ctx, cluster, "")
	return snapshot, true, err
}
