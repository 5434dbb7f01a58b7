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

// kcpAdminFlags holds the flags with which install and uninstall reach the provider's workspace.
type kcpAdminFlags struct {
	kubeconfig, context, workspace string
	timeout                        time.Duration
}

func addKCPAdminFlags(flags *pflag.FlagSet, workspaceUsage string) *kcpAdminFlags {
	a := &kcpAdminFlags{}
	flags.StringVar(&a.kubeconfig, "kubeconfig", "", "the kubeconfig of kcp's admin (default: $KUBECONFIG)")
	flags.StringVar(&a.context, "context", "", "the context of the kubeconfig to use")
	flags.StringVar(&a.workspace, "workspace", v1alpha1.DefaultExportPath, workspaceUsage)
	flags.DurationVar(&a.timeout, "timeout", 2*time.Minute, "how long to wait for kcp")
	return a
}

// load returns the admin's client configuration, and the path of the workspace.
func (a *kcpAdminFlags) load() (*rest.Config, logicalcluster.Path, error) {
	path, err := kube.ParseWorkspace(a.workspace)
	if err != nil {
		return nil, path, fmt.Errorf("--workspace: %w", err)
	}
	if !path.HasPrefix(logicalcluster.NewPath("root")) && !strings.Contains(path.String(), ":") {
		return nil, path, fmt.Errorf("--workspace %q is not a whole path: give one such as root:%[1]s", path)
	}
	config, err := loadKubeconfig(a.kubeconfig, a.context, "its admin's")
	return config, path, err
}

// loadKubeconfig loads the kubeconfig at path or, if path is empty, the one that kubectl would. If there is none, the
// error asks for one, and whose says which, such as "the provider's".
func loadKubeconfig(path, context, whose string) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	overrides := &clientcmd.ConfigOverrides{CurrentContext: context}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no kcp is configured: give %s kubeconfig in --kubeconfig or $KUBECONFIG", whose)
	}
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	return config, nil
}
