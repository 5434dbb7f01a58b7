package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

var errDeleted = errors.New("it was deleted meanwhile")

func createCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var (
		cluster v1alpha1.Cluster
		wait    bool
		timeout time.Duration
	)
	cmd := &cobra.Command{Use: "create NAME", Short: "Create a Cluster, and wait until it is Ready", Args: command.Args(1, 1)}
	out := newOutput(cmd, "created")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		show, err := out.printer(cmd.OutOrStdout())
		if err != nil {
			return err
		}
		cluster.Name = args[0]
		w, err := enterBound(cmd.Context(), flags, cluster.Name)
		if err != nil {
			return err
		}
		created, err := w.clusters.Create(cmd.Context(), &cluster)
		if err != nil {
			return err
		}
		if !wait {
			return show(created)
		}
		if out.format() == "" {
			if err := show(created); err != nil {
				return err
			}
		}
		ready, err := w.awaitReady(cmd.Context(), created, timeout, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		if out.format() != "" {
			return show(ready)
		}
		if meta.IsStatusConditionTrue(ready.Status.Conditions, v1alpha1.ConditionKubeconfigReady) {
			fmt.Fprintf(cmd.ErrOrStderr(), "Next: kubectl slipway kubeconfig %[1]s --file %[1]s.kubeconfig\n", ready.Name)
		}
		return nil
	}
	f := cmd.Flags()
	specFlags(cmd, &cluster.Spec)
	f.BoolVar(&wait, "wait", true, "wait until the cluster is Ready")
	timeoutFlag(cmd, &timeout)
	return cmd
}

func specFlags(cmd *cobra.Command, spec *v1alpha1.ClusterSpec) {
	f := cmd.Flags()
	f.StringVar(&spec.Version, "version", "", "pin the cluster to a k3s version of the operator's catalogue")
	f.StringVar(&spec.Channel, "channel", "", "the channel that picks the version (default stable)")
	f.StringVar(&spec.Networking.PodCIDR, "pod-cidr", "", "the pods' address range (default 10.42.0.0/16)")
	f.StringVar(&spec.Networking.ServiceCIDR, "service-cidr", "", "the Services' address range (default 10.43.0.0/16)")
	f.StringVar(&spec.Networking.DNSDomain, "dns-domain", "", "the Services' DNS suffix (default cluster.local)")
}

// awaitReady writes a line to progress for each step. It gives up at once on what only the user can mend.
func (w *workspace) awaitReady(ctx context.Context, cluster *v1alpha1.Cluster, timeout time.Duration, progress io.Writer) (*v1alpha1.Cluster, error) {
	ctx, cancel := withTimeout(ctx, timeout)
	defer cancel()
	began, last := time.Now(), "the provider has not answered: ask the operator whether it runs"
	ready, err := w.clusters.Until(ctx, cluster.Name, func(c *v1alpha1.Cluster) (bool, error) {
		if c == nil || c.UID != cluster.UID || c.DeletionTimestamp != nil {
			return false, errDeleted
		}
		condition := currentCondition(c, v1alpha1.ConditionReady)
		if condition == nil {
			return false, nil
		}
		switch condition.Reason {
		case v1alpha1.ReasonUnknownVersion, v1alpha1.ReasonUnknownChannel, v1alpha1.ReasonDataMissing:
			return false, fmt.Errorf("%s; edit the Cluster, or run kubectl slipway delete %s", condition.Message, c.Name)
		}
		if condition.Message != last {
			last = condition.Message
			fmt.Fprintf(progress, "%5.1fs  %s: %s\n", time.Since(began).Seconds(), c.Status.Phase, last)
		}
		return condition.Status == metav1.ConditionTrue, nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("cluster %s is not Ready after %s: %s", cluster.Name, timeout, last)
	} else if err != nil {
		return nil, fmt.Errorf("cluster %s cannot become Ready: %w", cluster.Name, err)
	}
	if c := currentCondition(ready, v1alpha1.ConditionKubeconfigReady); c != nil && c.Status != metav1.ConditionTrue && ready.IssuesKubeconfig() {
		fmt.Fprintf(progress, "warning: there is no kubeconfig yet: %s\n", c.Message)
	}
	return ready, nil
}

// currentCondition returns nil for a condition that is missing, or about an earlier spec.
func currentCondition(c *v1alpha1.Cluster, kind string) *metav1.Condition {
	if condition := meta.FindStatusCondition(c.Status.Conditions, kind); condition != nil && condition.ObservedGeneration == c.Generation {
		return condition
	}
	return nil
}
