package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

const (
	// sleepPatience is well above how long a keeper takes to leave.
	sleepPatience = 20 * time.Second
	// statusPatience is well above how long the provider takes to report a wake.
	statusPatience = 3 * time.Second
)

// outcome is a cluster after a command, and the words that say what has happened to it.
type outcome struct {
	cluster *v1alpha1.Cluster
	verb    string
}

type clusterFunc func(ctx context.Context, w workspace, cluster *v1alpha1.Cluster, notes io.Writer) (outcome, error)

// clusterCommand is a command that does one thing to a Cluster, and then prints that.
func clusterCommand(flags *genericclioptions.ConfigFlags, name, short string, do clusterFunc) *cobra.Command {
	cmd := &cobra.Command{Use: name + " NAME", Short: short, Args: command.Args(1, 1)}
	a := newAction(cmd, flags, "")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.run(cmd, args[0], func(ctx context.Context, w workspace) (runtime.Object, error) {
			cluster, err := w.Provisioned(ctx, args[0])
			if err != nil {
				return nil, err
			}
			done, err := do(ctx, w, cluster, cmd.ErrOrStderr())
			a.out.setVerb(done.verb)
			return done.cluster, err
		})
	}
	return cmd
}

func sleepCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	return clusterCommand(flags, "sleep", "Stop an Auto cluster now, until its next request",
		func(ctx context.Context, w workspace, cluster *v1alpha1.Cluster, notes io.Writer) (outcome, error) {
			if err := w.request(ctx, cluster, http.MethodPost, v1alpha1.SleepPath, notes); err != nil {
				return outcome{}, err
			}
			// Its status says so once its last process has gone, unless a client wakes it first.
			ctx, cancel := context.WithTimeout(ctx, sleepPatience)
			defer cancel()
			last, err := w.Clusters.Until(ctx, cluster.Name, func(c *v1alpha1.Cluster) (bool, error) {
				if c == nil {
					return false, w.NoSuchCluster(cluster.Name)
				}
				return c.Status.Power == v1alpha1.Asleep, nil
			})
			if errors.Is(err, context.DeadlineExceeded) && last != nil && last.Status.LastUsed != nil {
				return outcome{}, fmt.Errorf("cluster %s stopped, and is awake again: %s last used it, and an open watch reconnects by itself", cluster.Name, last.Status.LastUsed.User)
			}
			return outcome{last, "asleep"}, err
		})
}

func wakeCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	return clusterCommand(flags, "wake", "Make one request to a cluster, which wakes it",
		func(ctx context.Context, w workspace, cluster *v1alpha1.Cluster, notes io.Writer) (outcome, error) {
			if err := w.request(ctx, cluster, http.MethodGet, "/version", notes); err != nil {
				return outcome{}, err
			}
			// It has answered, so it is awake, even if no provider runs to say so in the status that -o prints.
			ctx, cancel := context.WithTimeout(ctx, statusPatience)
			defer cancel()
			last, err := w.Clusters.Until(ctx, cluster.Name, func(c *v1alpha1.Cluster) (bool, error) {
				if c == nil {
					return false, w.NoSuchCluster(cluster.Name)
				}
				return c.Status.Power == v1alpha1.Awake, nil
			})
			if errors.Is(err, context.DeadlineExceeded) {
				return outcome{cmp.Or(last, cluster), "awake"}, nil
			}
			return outcome{last, "awake"}, err
		})
}

func rollCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var wait bool
	cmd := clusterCommand(flags, "roll", "Restart a cluster's control plane on its other slot, with no request failing",
		func(ctx context.Context, w workspace, cluster *v1alpha1.Cluster, notes io.Writer) (outcome, error) {
			cluster, err := w.Roll(ctx, cluster.Name)
			if err == nil && wait {
				cluster, err = w.AwaitRolled(ctx, cluster, notes)
			}
			if err != nil {
				return outcome{}, err
			}
			return outcome{cluster, rollVerb(cluster, wait)}, nil
		})
	cmd.Flags().BoolVar(&wait, "wait", true, "wait until only the new slot runs")
	return cmd
}

// rollVerb says what has come of a request to roll a cluster.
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
