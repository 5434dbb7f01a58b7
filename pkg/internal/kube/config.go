package kube

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// SplitHost splits a kcp server URL into kcp's own URL and the workspace, which may be empty.
func SplitHost(host string) (base string, workspace logicalcluster.Path) {
	base, path, _ := strings.Cut(host, "/clusters/")
	path, _, _ = strings.Cut(path, "/")
	if unescaped, err := url.PathUnescape(path); err == nil {
		path = unescaped
	}
	return strings.TrimSuffix(base, "/"), logicalcluster.NewPath(path)
}

// ParseWorkspace validates a workspace path, which is then safe in a URL. It accepts the leading colon of "kubectl ws".
func ParseWorkspace(text string) (logicalcluster.Path, error) {
	path, ok := logicalcluster.NewValidatedPath(strings.TrimPrefix(text, ":"))
	if !ok || path == logicalcluster.Wildcard {
		return path, fmt.Errorf("%q is not a workspace path, such as root:team", text)
	}
	return path, nil
}

// WorkspaceClient returns a client for a workspace of the kcp that config points to.
func WorkspaceClient(config *rest.Config, workspace logicalcluster.Path) (dynamic.Interface, error) {
	config = rest.CopyConfig(config)
	base, _ := SplitHost(config.Host)
	config.Host = base + workspace.RequestPath()
	return dynamic.NewForConfig(config)
}

// Kubeconfig returns a kubeconfig with one cluster, user and context, all called name.
func Kubeconfig(name string, cluster *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) ([]byte, error) {
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: user},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}
