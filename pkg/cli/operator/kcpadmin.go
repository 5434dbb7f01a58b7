package operator

import (
	"fmt"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// kcpAdmin is the flags with which install and uninstall reach the provider's workspace.
type kcpAdmin struct {
	kubeconfig, context, workspace string
	timeout                        time.Duration
}

func (a *kcpAdmin) addFlags(flags *pflag.FlagSet, workspaceUsage string) {
	flags.StringVar(&a.kubeconfig, "kubeconfig", "", "the kubeconfig of kcp's admin (else $KUBECONFIG)")
	flags.StringVar(&a.context, "context", "", "the context to use from it")
	flags.StringVar(&a.workspace, "workspace", v1alpha1.DefaultExportPath, workspaceUsage)
	flags.DurationVar(&a.timeout, "timeout", 2*time.Minute, "how long to wait for kcp")
}

func (a *kcpAdmin) home() (logicalcluster.Path, error) {
	path, err := kube.ParseWorkspace(a.workspace)
	if err != nil {
		return path, fmt.Errorf("--workspace: %w", err)
	}
	if !path.HasPrefix(logicalcluster.NewPath("root")) && !strings.Contains(path.String(), ":") {
		return path, fmt.Errorf("--workspace %q is not a whole path: give one such as root:%[1]s", path)
	}
	return path, nil
}

func (a *kcpAdmin) config() (*rest.Config, error) {
	return loadKubeconfig(a.kubeconfig, a.context, "its admin's")
}

// loadKubeconfig finds one as kubectl does if path is empty. whose is for the error when there is none.
func loadKubeconfig(path, context, whose string) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: context}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no kcp is named: give %s kubeconfig in --kubeconfig or $KUBECONFIG", whose)
	} else if err != nil {
		return nil, err
	}
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	return config, nil
}
