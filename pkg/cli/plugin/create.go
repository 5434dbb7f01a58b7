package plugin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/userclient"
)

// createOptions is shared by create and clone.
type createOptions struct {
	*runner
	cluster v1alpha1.Cluster
	ttl     time.Duration
	wait    bool
}

func newCreateCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Create a cluster, and wait until it is Ready",
		Long: `Create a cluster, and wait until it is Ready.

A new cluster is a control plane without nodes. To use it, run kubectl slipway use. To run
pods, add a NodePool, or a machine of yours with kubectl slipway join.

With --template, the wait includes the template's content. If that cannot be installed, the new
cluster is purged. To keep it and look into the failure, give --wait=false.`,
		Example: "  kubectl slipway create dev\n  kubectl slipway create demo --ttl 2h\n" +
			"  kubectl slipway create shop --template team --param team=shop",
		Args: command.Args(1, 1),
	}
	o := newCreateOptions(cmd, flags)
	addFromSnapshotFlag(cmd.Flags(), &o.cluster.Spec)
	return o.run(o.create)
}

func newCreateOptions(cmd *cobra.Command, flags *configFlags) *createOptions {
	o := &createOptions{runner: newRunner(cmd, flags).withOutput("created")}
	f := cmd.Flags()
	addSpecFlags(f, &o.cluster.Spec)
	o.addTemplateFlags(&o.cluster.Spec)
	f.DurationVar(&o.ttl, "ttl", 0, "delete the cluster this long after its creation")
	f.BoolVar(&o.wait, "wait", true, "wait until the cluster is Ready")
	o.complete = o.completeCluster
	return o
}

// completeCluster sets the Cluster's name and ttl. The name is the last argument of both create and clone.
func (o *createOptions) completeCluster() error {
	o.cluster.Name = o.args[len(o.args)-1]
	if !o.cmd.Flags().Changed("ttl") {
		return nil
	}
	o.cluster.Spec.TTL = &metav1.Duration{Duration: o.ttl}
	return validateTTL(o.ttl)
}

// run is like runInBoundWorkspace, but checks the user's rights on the new Cluster, and not on the first argument.
func (o *createOptions) run(body workspaceFunc) *cobra.Command {
	return o.runInWorkspace(func(ctx context.Context, w *workspace) error {
		// The timeout must not cancel this check, so that even the shortest one still creates the Cluster.
		if err := w.CheckBound(o.cmd.Context(), o.cluster.Name); err != nil {
			return err
		}
		return body(ctx, w)
	})
}

// create creates o.cluster, waits for it, and prints it. The timeout of ctx bounds only the waits.
func (o *createOptions) create(ctx context.Context, w *workspace) error {
	name, stderr := o.cluster.Name, o.cmd.ErrOrStderr()

	if err := w.Snapshots.InheritNetworking(ctx, &o.cluster.Spec, stderr); err != nil {
		return err
	}
	cluster, err := w.Clusters.Create(o.cmd.Context(), &o.cluster)
	if apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("%w: give another name, or switch to it with kubectl slipway use %s", err, name)
	}
	if err != nil {
		return err
	}

	// A cluster that is powered off never becomes Ready, but a clone still has its data to wait for.
	if o.wait && cluster.Spec.Power == v1alpha1.PowerOff {
		if cluster.Spec.From.Snapshot != "" {
			cluster, err = w.Clusters.WaitForData(ctx, cluster)
		} else {
			err = w.Clusters.CheckAdmitted(ctx, cluster, stderr)
		}
		if err != nil {
			return o.explainFailure(ctx, w, err)
		}
	}
	if !o.wait || cluster.Spec.Power == v1alpha1.PowerOff {
		return o.print(cluster)
	}

	// A person sees "created" at once. With -o, a program gets the Cluster once its status is complete.
	if o.out.format() == "" {
		if err := o.print(cluster); err != nil {
			return err
		}
	}
	if cluster, err = w.Clusters.WaitForReady(ctx, cluster, stderr); err != nil {
		return o.explainFailure(ctx, w, err)
	}
	if cluster, err = w.Clusters.WaitForTemplate(ctx, cluster, stderr); err != nil {
		return o.explainFailure(ctx, w, err)
	}
	if o.out.format() != "" {
		return o.print(cluster)
	}

	fmt.Fprintf(stderr, "Next: kubectl slipway use %s\n", name)
	if meta.IsStatusConditionTrue(cluster.Status.Conditions, v1alpha1.ConditionMounted) {
		fmt.Fprintf(stderr, "With kcp's own plugin: kubectl ws :%s\n", w.Path.Join(name))
	}
	return nil
}

// explainFailure says what has become of a new Cluster after a failed wait. It deletes one that a limit blocks,
// or whose template has failed.
func (o *createOptions) explainFailure(ctx context.Context, w *workspace, err error) error {
	if refusal, ok := errors.AsType[*userclient.LimitError](err); ok && w.Clusters.DeleteRefused(ctx, refusal) == nil {
		return fmt.Errorf("cluster %s was refused, and its Cluster has been deleted: %w", o.cluster.Name, refusal)
	}
	if failure, ok := errors.AsType[*userclient.TemplateError](err); ok && w.Clusters.PurgeFailed(ctx, failure) == nil {
		return fmt.Errorf("cluster %s could not be set up, and has been removed: %w", o.cluster.Name, failure)
	}
	return fmt.Errorf("%w; the Cluster stays until kubectl slipway delete %s", err, o.cluster.Name)
}
