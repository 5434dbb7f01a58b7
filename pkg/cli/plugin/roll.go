package plugin

import (
	"context"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

func newRollCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "roll NAME",
		Short: "Restart a cluster's control plane without failing any request",
		Args:  command.Args(1, 1),
	}
	r := newRunner(cmd, flags).withOutput("")
	wait := cmd.Flags().Bool("wait", true, "wait until the new control plane has replaced the old one")

	return r.runInBoundWorkspace(func(ctx context.Context, w *workspace) error {
		if _, err := w.Clusters.WaitForProvisioned(ctx, r.args[0]); err != nil {
			return err
		}
		cluster, err := w.Clusters.Roll(ctx, r.args[0])
		if err == nil && *wait {
			cluster, err = w.Clusters.WaitForRoll(ctx, cluster, cmd.ErrOrStderr())
		}
		if err != nil {
			return err
		}
		r.out.setVerb(rollVerb(cluster, *wait))
		return r.print(cluster)
	})
}

// rollVerb describes the result of a request to roll a cluster.
func rollVerb(cluster *v1alpha1.Cluster, waited bool) string {
	upToDate := meta.FindStatusCondition(cluster.Status.Conditions, v1alpha1.ConditionUpToDate)
	switch {
	case waited && upToDate != nil && upToDate.Reason == v1alpha1.ReasonCurrent:
		return "rolled"
	case cluster.Spec.Power == v1alpha1.PowerOff, cluster.Status.Phase == v1alpha1.ClusterOff:
		return "not rolled: it is switched off, and gets a new control plane when it is switched on"
	case cluster.Status.Power == v1alpha1.Asleep:
		return "not rolled: it is asleep, and gets a new control plane when it wakes"
	}
	return "asked to roll"
}
