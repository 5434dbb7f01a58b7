package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
)

// sleepPatience is well above how long a keeper takes to leave.
const sleepPatience = 20 * time.Second

// clusterCommand is a command that does one thing to a Cluster, and then prints that.
func clusterCommand(flags *genericclioptions.ConfigFlags, verb, done, short string, do func(context.Context, workspace, *v1alpha1.Cluster, io.Writer) (*v1alpha1.Cluster, error)) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " NAME", Short: short, Args: command.Args(1, 1)}
	a := newAction(cmd, flags, done)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.run(cmd, args[0], func(ctx context.Context, w workspace) (runtime.Object, error) {
			cluster, err := w.Provisioned(ctx, args[0])
			if err != nil {
				return nil, err
			}
			return do(ctx, w, cluster, cmd.ErrOrStderr())
		})
	}
	return cmd
}

func sleepCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	return clusterCommand(flags, "sleep", "asleep", "Stop an Auto cluster now, until its next request",
		func(ctx context.Context, w workspace, cluster *v1alpha1.Cluster, notes io.Writer) (*v1alpha1.Cluster, error) {
			if err := w.request(ctx, cluster, http.MethodPost, v1alpha1.SleepPath, notes); err != nil {
				return nil, err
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
				return nil, fmt.Errorf("cluster %s stopped, and is awake again: %s last used it, and an open watch reconnects by itself", cluster.Name, last.Status.LastUsed.User)
			}
			return last, err
		})
}

func wakeCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	return clusterCommand(flags, "wake", "awake", "Make one request to a cluster, which wakes it",
		func(ctx context.Context, w workspace, cluster *v1alpha1.Cluster, notes io.Writer) (*v1alpha1.Cluster, error) {
			if err := w.request(ctx, cluster, http.MethodGet, "/version", notes); err != nil {
				return nil, err
			}
			return w.Clusters.Get(ctx, cluster.Name)
		})
}

func rollCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var wait bool
	cmd := clusterCommand(flags, "roll", "rolled", "Restart a cluster's control plane on its other slot, with no request failing",
		func(ctx context.Context, w workspace, cluster *v1alpha1.Cluster, notes io.Writer) (*v1alpha1.Cluster, error) {
			cluster, err := w.Roll(ctx, cluster.Name)
			if err != nil || !wait {
				return cluster, err
			}
			return w.AwaitRolled(ctx, cluster, notes)
		})
	cmd.Flags().BoolVar(&wait, "wait", true, "wait until only the new slot runs")
	return cmd
}
