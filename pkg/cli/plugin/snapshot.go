package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/userclient"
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
	if err != nil {
		return nil, err
	} else if cluster.Spec.Power == v1alpha1.PowerOff && cluster.Status.Version == "" {
		return nil, fmt.Errorf("cluster %s has never run, and has no data", of)
	}
	return w.NewSnapshot(ctx, of, name)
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
	out, timeout := newOutput(cmd, "created"), timeoutFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		show, err := out.printer(cmd.OutOrStdout())
		if err != nil {
			return err
		}
		if len(args) > 1 && name != "" {
			return errors.New("the Snapshot's name is given twice")
		} else if len(args) > 1 {
			name = args[1]
		}
		ctx, cancel := timeout.bound(cmd.Context())
		defer cancel()
		w, err := enterBound(ctx, flags, args[0])
		if err != nil {
			return err
		}
		snapshot, err := w.newSnapshot(ctx, args[0], name)
		if err != nil {
			return err
		}
		if name = snapshot.Name; wait {
			if snapshot, err = w.AwaitStored(ctx, snapshot, cmd.ErrOrStderr()); errors.Is(err, userclient.ErrDeleted) {
				return err
			} else if err != nil {
				return fmt.Errorf("%w; it is tried again until kubectl delete snapshot %s", err, name)
			}
		}
		return show(snapshot)
	}
	cmd.Flags().StringVar(&name, "name", "", "the Snapshot's name, in place of NAME (else the cluster's, and random letters)")
	cmd.Flags().BoolVar(&wait, "wait", true, "wait until it is in the operator's store")
	return cmd
}

func restoreCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var (
		version string
		wait    bool
	)
	cmd := &cobra.Command{
		Use:   "restore CLUSTER SNAPSHOT",
		Short: "Replace a cluster's objects with a Snapshot's",
		Long: `Replace a cluster's objects with a Snapshot's. All that was written since is lost.

The control plane restarts. Its kubeconfigs and its nodes stay, and clients that were watching list again.`,
		Args: command.Args(2, 2),
	}
	out, timeout := newOutput(cmd, "restored"), timeoutFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !wait {
			out.flags.NamePrintFlags.Operation = "is to be restored, which is tried until it is done or spec.restore is removed"
		}
		show, err := out.printer(cmd.OutOrStdout())
		if err != nil {
			return err
		}
		ctx, cancel := timeout.bound(cmd.Context())
		defer cancel()
		w, err := enterBound(ctx, flags, args[0])
		if err != nil {
			return err
		}
		cluster, err := w.restore(ctx, args[0], bareName(args[1], "snapshot"), version, wait, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		return show(cluster)
	}
	cmd.Flags().StringVar(&version, "version", "", "pin the cluster to a k3s version, which may be as old as the Snapshot's")
	cmd.Flags().BoolVar(&wait, "wait", true, "wait until the cluster is Ready again")
	return cmd
}

func (w workspace) restore(ctx context.Context, name, snapshot, version string, wait bool, progress io.Writer) (*v1alpha1.Cluster, error) {
	before, err := w.existing(ctx, name)
	if err != nil {
		return nil, err
	} else if _, err := w.TakenSnapshot(ctx, snapshot, progress); err != nil {
		return nil, err
	}
	cluster, err := w.Restore(ctx, before, snapshot, version)
	if err != nil || !wait {
		return cluster, err
	}
	if cluster, err = w.AwaitRestored(ctx, cluster, before.Spec.Version, progress); err != nil || cluster.Spec.Power == v1alpha1.PowerOff {
		return cluster, err
	}
	if cluster, err = w.AwaitReady(ctx, cluster, progress); err == nil && version != "" {
		return w.AwaitRolled(ctx, cluster, progress)
	}
	return cluster, err
}

// bareName takes off a kind, as kubectl's -o name writes it.
func bareName(text, kind string) string {
	if prefix, name, found := strings.Cut(text, "/"); found && strings.TrimSuffix(strings.TrimSuffix(prefix, "."+v1alpha1.GroupName), "s") == kind {
		return name
	}
	return text
}

func cloneCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "clone SOURCE NAME",
		Short: "Create a Cluster with the objects of a Snapshot, or of another cluster",
		Long: `Create a Cluster with the objects of a Snapshot, or of another cluster, and an identity of its own.

SOURCE is a Snapshot's name, or else a Cluster's. snapshot/NAME and cluster/NAME say which. A cluster is
copied through a new Snapshot, which is deleted once the clone has its data.`,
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
			if c.cluster.Spec.From.Snapshot = source.Name; isNew {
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
