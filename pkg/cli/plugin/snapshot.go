package plugin

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/userclient"
)

// existing returns a Cluster in whatever state it is.
func (w workspace) existing(ctx context.Context, name string) (*v1alpha1.Cluster, error) {
	cluster, err := w.Clusters.Get(ctx, name)
	if apierrors.IsNotFound(err) {
		err = w.NoSuchCluster(name)
	}
	return cluster, err
}

func (w workspace) newSnapshot(ctx context.Context, of, name string) (*v1alpha1.Snapshot, error) {
	cluster, err := w.existing(ctx, of)
	switch {
	case err != nil:
		return nil, err
	case cluster.DeletionTimestamp != nil:
		return nil, fmt.Errorf("cluster %s is being deleted", of)
	case cluster.Spec.Power == v1alpha1.PowerOff && cluster.Status.Version == "":
		return nil, fmt.Errorf("cluster %s has never run, and has no data", of)
	}
	return w.NewSnapshot(ctx, cluster, name)
}

func snapshotCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var (
		name string
		wait bool
	)
	cmd := &cobra.Command{
		Use: "snapshot CLUSTER [NAME]", Short: "Take a Snapshot of a cluster, with no pause for its users", Args: command.Args(1, 2),
		Example: "  kubectl slipway snapshot dev before-the-change\n  kubectl get snapshots",
	}
	a := newAction(cmd, flags, "created")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 1 && name != "" {
			return errors.New("the Snapshot's name is given twice")
		} else if len(args) > 1 {
			name = args[1]
		}
		return a.run(cmd, args[0], func(ctx context.Context, w workspace) (runtime.Object, error) {
			snapshot, err := w.newSnapshot(ctx, args[0], name)
			if err != nil || !wait {
				return snapshot, err
			}
			name = snapshot.Name
			snapshot, err = w.AwaitStored(ctx, snapshot, cmd.ErrOrStderr())
			if err != nil && !errors.Is(err, userclient.ErrDeleted) && !errors.Is(err, userclient.ErrNotTaken) {
				err = fmt.Errorf("%w; it is tried again until kubectl delete snapshot %s", err, name)
			}
			return snapshot, err
		})
	}
	cmd.Flags().StringVar(&name, "name", "", "the Snapshot's name, in place of NAME (else the cluster's, and random letters)")
	cmd.Flags().BoolVar(&wait, "wait", true, "wait until it is in the operator's store")
	return cmd
}

// bareName takes off a kind, as kubectl's -o name writes it.
func bareName(text, kind string) string {
	if prefix, name, found := strings.Cut(text, "/"); found && strings.TrimSuffix(strings.TrimSuffix(prefix, "."+v1alpha1.GroupName), "s") == kind {
		return name
	}
	return text
}
