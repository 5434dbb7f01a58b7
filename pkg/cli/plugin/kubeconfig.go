package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/kube"
)

func kubeconfigCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var (
		file, format string
		timeout      time.Duration
	)
	cmd := &cobra.Command{
		Use:   "kubeconfig NAME",
		Short: "Print a Cluster's admin kubeconfig",
		Args:  command.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if format != "yaml" && format != "json" {
				return fmt.Errorf("--output %q is not known: give yaml or json", format)
			}
			ctx, cancel := withTimeout(cmd.Context(), timeout)
			defer cancel()
			w, err := enterBound(ctx, flags, args[0])
			if err != nil {
				return err
			}
			content, err := w.kubeconfig(ctx, args[0])
			if err == nil && format == "json" {
				content, err = yaml.YAMLToJSON(content)
				content = append(content, '\n')
			}
			if err != nil {
				return err
			}
			if file == "" {
				_, err = cmd.OutOrStdout().Write(content)
				return err
			}
			if err := saveKubeconfig(file, args[0], content); err != nil {
				return err
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "Next: kubectl --kubeconfig %s get namespaces\n", command.Quote(file))
			return nil
		},
	}
	cmd.Flags().StringVar(&file, "file", "", "write it to a `file` that only you can read")
	cmd.Flags().StringVarP(&format, "output", "o", "yaml", "yaml or json")
	timeoutFlag(cmd, &timeout)
	return cmd
}

// kubeconfig waits for the provider's word on the Secret, but not for a fault to be mended.
func (w *workspace) kubeconfig(ctx context.Context, name string) ([]byte, error) {
	cluster, err := w.clusters.Until(ctx, name, func(c *v1alpha1.Cluster) (bool, error) {
		if c == nil {
			return false, w.noSuchCluster(name)
		}
		condition := currentCondition(c, v1alpha1.ConditionKubeconfigReady)
		if condition != nil && condition.Status != metav1.ConditionTrue {
			return false, fmt.Errorf("cluster %s has no kubeconfig: %s", name, condition.Message)
		}
		return condition != nil, nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("the provider has not answered for cluster %s: ask the operator whether it runs", name)
	} else if err != nil {
		return nil, err
	}
	ref := cluster.KubeconfigSecret()
	secret, err := kube.Secrets.In(w.client, ref.Namespace).Get(ctx, ref.Name)
	if err != nil {
		return nil, err
	}
	if !metav1.IsControlledBy(secret, cluster) {
		return nil, fmt.Errorf("the Secret %s is not cluster %s's: delete it, or set spec.kubeconfigSecretRef", ref, name)
	}
	return secret.Data[v1alpha1.KubeconfigKey], nil
}

// saveKubeconfig replaces only an earlier kubeconfig of a cluster of that name: the file could be
// the user's one way into kcp.
func saveKubeconfig(path, cluster string, content []byte) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file: give another --file, or leave it out to print", path)
	}
	if old, err := os.ReadFile(path); err == nil && len(old) > 0 {
		if config, err := clientcmd.Load(old); err != nil || len(config.Contexts) != 1 || config.Contexts[cluster] == nil || !isClusterServer(config.Clusters[cluster]) {
			return fmt.Errorf("%s exists and is not a kubeconfig of cluster %s alone: give another --file, or remove it", path, cluster)
		}
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".kubeconfig")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(content)
	if err := errors.Join(err, draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}

func isClusterServer(server *clientcmdapi.Cluster) bool {
	if server == nil {
		return false
	}
	_, path := kube.SplitHost(server.Server)
	return path.Empty()
}
