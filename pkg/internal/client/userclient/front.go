package userclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/files/textfile"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/frontinfo"
)

// VerifiedServer returns the server at a provisioned Cluster's status.URL, if it is safe to send a kcp token there.
func (c ClusterClient) VerifiedServer(ctx context.Context, cluster *v1alpha1.Cluster) (*clientcmdapi.Cluster, error) {
	path := v1alpha1.ClusterURLPath(logicalcluster.From(cluster).String(), cluster.Name)
	return c.workspace.verifyTokenServer(ctx, cluster.Status.URL, cluster.Status.URLCertificateAuthority, path)
}

// VerifiedServer returns the server at a Vault's status.URL, if it is safe to send a kcp token there.
func (c VaultClient) VerifiedServer(ctx context.Context, vault *v1alpha1.Vault) (*clientcmdapi.Cluster, error) {
	path := v1alpha1.VaultURLPath(logicalcluster.From(vault).String())
	return c.workspace.verifyTokenServer(ctx, vault.Status.URL, vault.Status.URLCertificateAuthority, path)
}

// verifyTokenServer is verifyServer, for a server that is to get the user's kcp token.
func (w *Workspace) verifyTokenServer(ctx context.Context, url, ca, path string) (*clientcmdapi.Cluster, error) {
	server, err := w.verifyServer(ctx, url, ca, path)
	if err != nil {
		return nil, fmt.Errorf("not sending your kcp token to the status.URL %q: %w", url, err)
	}
	return server, nil
}

// verifyServer checks a URL and a CA that come from a status, which a tenant can write. The URL must be one of the
// operator's fronts, followed by the object's own path: at another path, a secret would go to somebody else's Vault.
func (w *Workspace) verifyServer(ctx context.Context, url, ca, path string) (*clientcmdapi.Cluster, error) {
	frontURL, hasOwnPath := strings.CutSuffix(url, path)
	host, usesTLS := strings.CutPrefix(frontURL, "https://")
	caFile := os.Getenv(frontinfo.AuthorityVariable)

	var err error
	switch {
	case !hasOwnPath, !usesTLS, strings.ContainsAny(host, "/?#@"):
		err = errors.New("it is not this object's address")
	case caFile != "":
		// With the user's own CA, only one of the operator's fronts can complete the TLS handshake, at any address.
		if ca, err = readCA(caFile); err != nil {
			err = fmt.Errorf("$%s: %w", frontinfo.AuthorityVariable, err)
		}
	default:
		err = w.checkPublished(ctx, frontinfo.Front{URL: frontURL, Authority: ca})
	}
	if err != nil {
		return nil, err
	}
	return &clientcmdapi.Cluster{
		Server:                   url,
		TLSServerName:            v1alpha1.URLServerName,
		CertificateAuthorityData: []byte(ca),
	}, nil
}

// readCA reads a CA bundle. It rejects a file without a certificate, which would make a client trust the system's CAs.
func readCA(file string) (string, error) {
	ca, err := textfile.Read(file)
	if err != nil {
		return "", err
	}
	if _, err := cert.ParseCertsPEM([]byte(ca)); err != nil {
		return "", fmt.Errorf("%s: %w", file, err)
	}
	return ca, nil
}

// checkPublished fails unless the operator has published the front in a workspace that the user trusts.
func (w *Workspace) checkPublished(ctx context.Context, front frontinfo.Front) error {
	trusted, err := kube.ParseWorkspace(cmp.Or(os.Getenv(frontinfo.WorkspaceVariable), v1alpha1.DefaultExportPath))
	if err != nil {
		return fmt.Errorf("$%s: %w", frontinfo.WorkspaceVariable, err)
	}
	err = frontinfo.Verify(ctx, w.Config, trusted, front)
	if errors.Is(err, frontinfo.ErrUnknown) || apierrors.IsForbidden(err) {
		return fmt.Errorf("%w; if that address is right, ask the operator to run slipway install again, "+
			"or what to set $%s or $%s to", err, frontinfo.WorkspaceVariable, frontinfo.AuthorityVariable)
	}
	return err
}
