// Package plugin is the command line of kubectl-slipway.
//
// It only talks to kcp's API, so that it builds for every system that kubectl does, and whatever it
// does can be done with plain kubectl too.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/kube"
)

// Main is all of the kubectl-slipway program, and returns its exit code.
func Main() int {
	flags := genericclioptions.NewConfigFlags(false)
	flags.Namespace, flags.CacheDir = nil, nil // every kind is cluster-scoped, and nothing is cached
	root := &cobra.Command{
		Use:         "kubectl-slipway",
		Short:       "Create and use k3s clusters in a kcp workspace",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl slipway"},
	}
	flags.AddFlags(root.PersistentFlags())
	root.AddCommand(
		bindCommand(flags), createCommand(flags), listCommand(flags), deleteCommand(flags), kubeconfigCommand(flags),
		command.Version(),
	)
	return command.Execute(root)
}

// workspace is the one that the user's kubeconfig leads to.
type workspace struct {
	path     logicalcluster.Path
	config   *rest.Config
	client   dynamic.Interface
	clusters kube.Client[v1alpha1.Cluster]
}

func enter(flags *genericclioptions.ConfigFlags) (*workspace, error) {
	config, err := flags.ToRESTConfig()
	// With no kubeconfig at all, kubectl's loader falls back on a local port.
	if clientcmd.IsEmptyConfig(err) || (err == nil && config.Host == clientcmd.ClusterDefaults.Server) {
		return nil, errors.New("no kcp is named: give a workspace's kubeconfig in --kubeconfig or $KUBECONFIG")
	} else if err != nil {
		return nil, err
	}
	config.QPS = -1
	w := &workspace{config: config}
	if _, w.path = kube.SplitHost(config.Host); w.path.Empty() {
		return nil, fmt.Errorf("%s is not a kcp workspace: use your kcp kubeconfig, not a cluster's", config.Host)
	}
	if w.client, err = dynamic.NewForConfig(config); err != nil {
		return nil, err
	}
	w.clusters = kube.Clusters.On(w.client)
	return w, nil
}

// enterBound is enter, for a workspace that has to be bound. about is the name of the Cluster in
// question, if there is one: the user may have rights on no other.
func enterBound(ctx context.Context, flags *genericclioptions.ConfigFlags, about string) (*workspace, error) {
	w, err := enter(flags)
	if err != nil {
		return nil, err
	}
	options := metav1.ListOptions{Limit: 1}
	if about != "" {
		options = kube.Named(about)
	}
	if _, err = w.clusters.List(ctx, options); apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("workspace %s is not bound to Slipway: run kubectl slipway bind", w.path)
	}
	return w, err
}

// withTimeout treats zero as no limit, as kubectl does.
func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}

func timeoutFlag(cmd *cobra.Command, target *time.Duration) {
	cmd.Flags().DurationVar(target, "timeout", 5*time.Minute, "how long to wait; 0 is without end")
}

func (w *workspace) noSuchCluster(name string) error {
	return fmt.Errorf("there is no Cluster %q in %s: see kubectl slipway list", name, w.path)
}
