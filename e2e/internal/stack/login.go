package stack

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Login is a kubeconfig file, for a workspace or a cluster.
type Login struct {
	Instance   *Instance
	Kubeconfig string
}

// Login writes a kubeconfig to a file beside the state folder.
func (in *Instance) Login(t *testing.T, kubeconfig []byte) Login {
	t.Helper()
	f, err := os.CreateTemp(filepath.Dir(in.Dir), "kubeconfig")
	require.NoError(t, err)
	_, err = f.Write(kubeconfig)
	require.NoError(t, err)
	require.NoError(t, f.Close())
	return Login{in, f.Name()}
}

// Kubectl returns a command line of the kubectl that "make e2e" made. That kubectl finds the plugin that "make build"
// made.
func (l Login) Kubectl(args ...string) Command {
	return Command{Path: Bin("tools/kubectl/kubectl"), Args: args, Env: l.Env()}
}

// Env is the environment of a user of this login.
func (l Login) Env() []string {
	return []string{
		"KUBECONFIG=" + l.Kubeconfig,
		"KUBECACHEDIR=" + l.Kubeconfig + ".cache",
		"PATH=" + Bin("") + ":" + Bin("tools/kubectl") + ":" + os.Getenv("PATH"),
	}
}

// Wait runs "kubectl wait --for condition".
func (l Login) Wait(t *testing.T, condition string, object ...string) {
	t.Helper()
	l.Kubectl(append([]string{"wait", "--for", condition, "--timeout", Timeout.String()}, object...)...).Run(t)
}

// WithConfig returns a copy of the login with another server or user.
func (l Login) WithConfig(t *testing.T, edit func(*clientcmdapi.Cluster, *clientcmdapi.AuthInfo)) Login {
	t.Helper()
	config, err := clientcmd.LoadFromFile(l.Kubeconfig)
	require.NoError(t, err)
	current := config.Contexts[config.CurrentContext]
	edit(config.Clusters[current.Cluster], config.AuthInfos[current.AuthInfo])
	content, err := clientcmd.Write(*config)
	require.NoError(t, err)
	return l.Instance.Login(t, content)
}

// WithToken returns a copy of the login that holds only a bearer token, or nothing.
func (l Login) WithToken(t *testing.T, token string) Login {
	t.Helper()
	return l.WithConfig(t, func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		*user = clientcmdapi.AuthInfo{Token: token}
	})
}

// Config returns the login as a configuration for Go clients, with no rate limit.
func (l Login) Config(t *testing.T) *rest.Config {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", l.Kubeconfig)
	require.NoError(t, err)
	config.QPS = -1
	config.Proxy = http.ProxyURL(nil) // this also gives each client connections of its own
	return config
}

// Client returns a typed client.
func (l Login) Client(t *testing.T) *kubernetes.Clientset {
	t.Helper()
	client, err := kubernetes.NewForConfig(l.Config(t))
	require.NoError(t, err)
	return client
}
