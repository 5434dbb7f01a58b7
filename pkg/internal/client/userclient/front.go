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

// ClusterServer returns a provisioned Cluster's status.URL, if a kcp token may be sent there.
func (w *Workspace) ClusterServer(ctx context.Context, cluster *v1alpha1.Cluster) (*clientcmdapi.Cluster, error) {
	path := v1alpha1.ClusterURLPath(logicalcluster.From(cluster).String(), cluster.Name)
	return w.verifiedServer(ctx, cluster.Status.URL, cluster.Status.URLCertificateAuthority, path)
}

// VaultServer returns a Vault's status.URL, if a kcp token may be sent there.
func (w *Workspace) VaultServer(ctx context.Context, vault *v1alpha1.Vault) (*clientcmdapi.Cluster, error) {
	path := v1alpha1.VaultURLPath(logicalcluster.From(vault).String())
	return w.verifiedServer(ctx, vault.Status.URL, vault.Status.URLCertificateAuthority, path)
}

// verifiedServer checks a URL and an authority from a status, which a tenant can write. The URL has to be a front of the
// operator's with the object's own path: at another path, a secret would go to somebody else's Vault.
func (w *Workspace) verifiedServer(ctx context.Context, url, authority, path string) (*clientcmdapi.Cluster, error) {
	var err error
	front, ownPath := strings.CutSuffix(url, path)
	host, usesTLS := strings.CutPrefix(front, "https://")
	switch file := os.Getenv(frontinfo.AuthorityVariable); {
	case !ownPath || !usesTLS || strings.ContainsAny(host, "/?#@"):
		err = errors.New("it is not this object's address")
	case file != "":
		// Whatever the address, only a front of the operator's can complete the TLS handshake.
		if authority, err = readAuthority(file); err != nil {
			err = fmt.Errorf("$%s: %w", frontinfo.AuthorityVariable, err)
		}
	default:
		err = w.checkPublished(ctx, frontinfo.Front{URL: front, Authority: authority})
	}
	if err != nil {
		return nil, fmt.Errorf("not sending your kcp token to the status.URL %q: %w", url, err)
	}
	return &clientcmdapi.Cluster{Server: url, TLSServerName: v1alpha1.URLServerName, CertificateAuthorityData: []byte(authority)}, nil
}

// readAuthority refuses a file with no certificate, for which a client would trust the system's authorities.
func readAuthority(file string) (string, error) {
	authority, err := textfile.Read(file)
	if err != nil {
		return "", err
	}
	if _, err := cert.ParseCertsPEM([]byte(authority)); err != nil {
		return "", fmt.Errorf("%s: %w", file, err)
	}
	return authority, nil
}

func (w *Workspace) checkPublished(ctx context.Context, front frontinfo.Front) error {
	trusted, err := kube.ParseWorkspace(cmp.Or(os.Getenv(frontinfo.WorkspaceVariable), v1alpha1.DefaultExportPath))
	if err != nil {
		return fmt.Errorf("$%s: %w", frontinfo.WorkspaceVariable, err)
	}
	err = frontinfo.Verify(ctx, w.Config, trusted, front)
	if errors.Is(err, frontinfo.ErrUnknown) || apierrors.IsForbidden(err) {
		return fmt.Errorf("%w; if that address is right, ask the operator to run slipway install again, or what to set $%s or $%s to",
			err, frontinfo.WorkspaceVariable, frontinfo.AuthorityVariable)
	}
	return err
}
