package plugin

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/apistatus"
)

// credentialCleanupTimeout bounds the deletion of a temporary Credential when a command ends.
const credentialCleanupTimeout = 10 * time.Second

// runAsClusterAdmin calls use with an admin's config for the Cluster that the first argument names. --timeout limits
// how long it takes to get the config, and not how long use runs.
func (r *runner) runAsClusterAdmin(use func(*rest.Config) error) *cobra.Command {
	return r.runInBoundWorkspace(func(ctx context.Context, w *workspace) error {
		cluster, err := w.Clusters.WaitForProvisioned(ctx, r.args[0])
		if err != nil {
			return err
		}
		return r.withAdminConfig(ctx, w, cluster, use)
	})
}

// sendAsAdmin sends one request without a body to the cluster that the first argument names. It returns the Cluster as
// it was before the request.
func (r *runner) sendAsAdmin(ctx context.Context, w *workspace, method, path string) (*v1alpha1.Cluster, error) {
	cluster, err := w.Clusters.WaitForProvisioned(ctx, r.args[0])
	if err != nil {
		return nil, err
	}
	return cluster, r.withAdminConfig(ctx, w, cluster, func(config *rest.Config) error {
		return doRequest(ctx, config, method, path, nil, io.Discard)
	})
}

// withAdminConfig calls use with an admin's config for a cluster. The config comes from the Cluster's Secret, or else
// from a temporary Credential. A user who may have neither sends their kcp token to the front.
func (r *runner) withAdminConfig(
	ctx context.Context, w *workspace, cluster *v1alpha1.Cluster, use func(*rest.Config) error,
) error {
	kubeconfig, err := w.Clusters.AdminKubeconfig(ctx, cluster)
	switch {
	case err == nil:
	case w.CanI(ctx, "create", kube.Credentials.Resource):
		var credential *v1alpha1.Credential
		if credential, kubeconfig, err = w.Credentials.IssueAdmin(ctx, cluster.Name, fallbackTTL); err != nil {
			return err
		}
		defer func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), credentialCleanupTimeout)
			defer cancel()
			// A leftover is harmless, because only this process has its key.
			_ = w.Credentials.Delete(ctx, credential.Name, credential.UID)
		}()
	case !hasBearerToken(w.Config):
		return fmt.Errorf("%w, and your kcp login is not a bearer token", err)
	default:
		if kubeconfig, err = loginKubeconfig(ctx, w, cluster); err != nil {
			return err
		}
		r.cmd.PrintErrf("using your kcp token at %s\n", cluster.Status.URL)
	}

	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return err
	}
	return use(config)
}

// doRequest sends a request to a cluster, and copies the response's body to out. Any status but 200 is an error.
func doRequest(ctx context.Context, config *rest.Config, method, path string, body io.Reader, out io.Writer) error {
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
		return apistatus.FromResponse(resp)
	}
	_, err = io.Copy(out, resp.Body)
	return err
}
