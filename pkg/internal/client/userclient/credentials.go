package userclient

import (
	"context"
	"fmt"
	"io"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
)

// CredentialClient issues Credentials.
type CredentialClient struct {
	kindClient[v1alpha1.Credential]
}

// Issue creates a Credential for a new private key, which is never sent, and returns it with its kubeconfig. A zero
// ttl means the API's default. If a limit blocks the Credential, Issue deletes it and fails at once.
func (c CredentialClient) Issue(
	ctx context.Context, clusterName string, role v1alpha1.Role, ttl time.Duration,
) (*v1alpha1.Credential, []byte, error) {
	request, err := pki.NewRequest()
	if err != nil {
		return nil, nil, err
	}
	created, err := c.Create(ctx, &v1alpha1.Credential{
		ObjectMeta: metav1.ObjectMeta{GenerateName: clusterName + "-" + string(role) + "-"},
		Spec: v1alpha1.CredentialSpec{
			ClusterName:        clusterName,
			Role:               role,
			TTL:                metav1.Duration{Duration: ttl},
			CertificateRequest: request.Cert,
		},
	})
	if err != nil {
		return nil, nil, err
	}

	progress := c.workspace.newProgress(io.Discard)
	signed, err := c.WaitFor(ctx, created.Name, func(latest *v1alpha1.Credential) (bool, error) {
		if latest == nil {
			return false, ErrDeleted
		}
		ready := readyCondition(latest.Status.Conditions)
		if ready != nil {
			progress.report("", ready.Message)
		}
		return isTrue(ready) || isOverLimit(ready), nil
	})
	if err != nil {
		return nil, nil, fmt.Errorf("wait for Credential %s (%s): %w", created.Name, progress.lastMessage, err)
	}

	status := signed.Status
	if isOverLimit(readyCondition(status.Conditions)) {
		ctx, cancel := detachedContext(ctx)
		defer cancel()
		_ = c.Delete(ctx, created.Name, created.UID) // a leftover is harmless, because nobody has its key
		return nil, nil, fmt.Errorf("create a Credential: %s", progress.lastMessage)
	}

	kubeconfig, err := kube.Kubeconfig(clusterName,
		&clientcmdapi.Cluster{
			Server:                   status.Endpoint,
			TLSServerName:            status.TLSServerName,
			CertificateAuthorityData: []byte(status.CertificateAuthority),
		},
		&clientcmdapi.AuthInfo{ClientCertificateData: []byte(status.Certificate), ClientKeyData: []byte(request.Key)})
	return signed, kubeconfig, err
}
