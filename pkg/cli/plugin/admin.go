package plugin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// enterCluster returns an admin's way to a cluster's own routes. timeout bounds only the getting of it.
func enterCluster(cmd *cobra.Command, flags *genericclioptions.ConfigFlags, timeout *patience, name string) (config *rest.Config, release func(), err error) {
	ctx, cancel := timeout.bound(cmd.Context())
	defer cancel()
	w, err := enterBound(ctx, flags, name)
	if err != nil {
		return nil, nil, err
	}
	cluster, err := w.Provisioned(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	return w.adminConfig(ctx, cluster, cmd.ErrOrStderr())
}

// adminConfig returns an admin's way into a cluster: from the Cluster's Secret, or else from a Credential that release
// deletes. A user who may have neither sends their kcp token to the front.
func (w workspace) adminConfig(ctx context.Context, cluster *v1alpha1.Cluster, notes io.Writer) (config *rest.Config, release func(), err error) {
	release = func() {}
	kubeconfig, err := w.OwnKubeconfig(ctx, cluster)
	if err != nil && w.May(ctx, "create", kube.Credentials.Resource) {
		var credential *v1alpha1.Credential
		if credential, kubeconfig, err = w.NewCredential(ctx, cluster.Name, v1alpha1.RoleAdmin, 0); err != nil {
			return nil, nil, err
		}
		release = func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
			defer cancel()
			_ = kube.Credentials.On(w.Client).Delete(ctx, credential.Name, credential.UID) // its key goes with this process
		}
	}
	if err != nil {
		user, noToken := tokenLogin(w.Config)
		if noToken != nil {
			return nil, nil, fmt.Errorf("%w, and your kcp login is not a bearer token", err)
		}
		if kubeconfig, err = w.loginKubeconfig(ctx, cluster, user); err != nil {
			return nil, nil, err
		}
		fmt.Fprintf(notes, "using your kcp token at %s\n", cluster.Status.URL)
	}
	config, err = clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	return config, release, err
}

// download copies the answer to a GET.
func download(ctx context.Context, config *rest.Config, path string, out io.Writer) error {
	return call(ctx, config, http.MethodGet, path, nil, out)
}

func call(ctx context.Context, config *rest.Config, method, path string, body io.Reader, out io.Writer) error {
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, method, config.Host+path, body)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		status := metav1.Status{Message: resp.Status}
		_ = json.NewDecoder(resp.Body).Decode(&status) // without one, the status line has to do
		return errors.New(status.Message)
	}
	_, err = io.Copy(out, resp.Body)
	return err
}

func (w workspace) request(ctx context.Context, cluster *v1alpha1.Cluster, method, path string, notes io.Writer) error {
	config, release, err := w.adminConfig(ctx, cluster, notes)
	if err != nil {
		return err
	}
	defer release()
	return call(ctx, config, method, path, nil, io.Discard)
}
