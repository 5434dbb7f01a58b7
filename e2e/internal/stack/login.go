package stack

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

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

// Login writes a kubeconfig to a file.
func (in *Instance) Login(t *testing.T, kubeconfig []byte) Login {
	t.Helper()
	f, err := os.CreateTemp(filepath.Dir(in.Dir), "kubeconfig")
	Must(t, err)
	_, err = f.Write(kubeconfig)
	Must(t, err)
	Must(t, f.Close())
	return Login{in, f.Name()}
}

// Kubectl returns a command of the kubectl that "make e2e" made, which finds the plugin that "make build" made.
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

// Apply applies manifests.
func (l Login) Apply(t *testing.T, manifests string) {
	t.Helper()
	l.Kubectl("apply", "-f", "-").With(manifests).Run(t)
}

// Await watches until kubectl wait's condition holds.
func (l Login) Await(t *testing.T, condition string, object ...string) {
	t.Helper()
	l.Kubectl(append([]string{"wait", "--for", condition, "--timeout", Patience.String()}, object...)...).Run(t)
}

// Edited returns a copy of the login with another server or user.
func (l Login) Edited(t *testing.T, edit func(*clientcmdapi.Cluster, *clientcmdapi.AuthInfo)) Login {
	t.Helper()
	config, err := clientcmd.LoadFromFile(l.Kubeconfig)
	Must(t, err)
	current := config.Contexts[config.CurrentContext]
	edit(config.Clusters[current.Cluster], config.AuthInfos[current.AuthInfo])
	content, err := clientcmd.Write(*config)
	Must(t, err)
	return l.Instance.Login(t, content)
}

// WithToken returns a copy of the login that holds only a bearer token, or nothing.
func (l Login) WithToken(t *testing.T, token string) Login {
	t.Helper()
	return l.Edited(t, func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		*user = clientcmdapi.AuthInfo{Token: token}
	})
}

// Config returns the login for Go clients, with no rate limit.
func (l Login) Config(t *testing.T) *rest.Config {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", l.Kubeconfig)
	Must(t, err)
	config.QPS = -1
	config.Proxy = http.ProxyURL(nil) // this also gives each client connections of its own
	return config
}

// Client returns a typed client.
func (l Login) Client(t *testing.T) *kubernetes.Clientset {
	t.Helper()
	client, err := kubernetes.NewForConfig(l.Config(t))
	Must(t, err)
	return client
}
