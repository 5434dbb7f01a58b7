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

// IssueAdmin is Issue for a user who wants the admin kubeconfig, and cannot have it. They have not chosen the ttl, so
// it is shortened to what the workspace's Policies allow.
func (c CredentialClient) IssueAdmin(
	ctx context.Context, clusterName string, ttl time.Duration,
) (*v1alpha1.Credential, []byte, error) {
	// If the quota cannot be read, Issue still names the limit.
	if quota, err := c.workspace.Quotas.Get(ctx, v1alpha1.WorkspaceQuotaName); err == nil {
		for _, restriction := range quota.Status.Restrictions {
			limit, err := time.ParseDuration(restriction.Allowed)
			if restriction.Name == v1alpha1.LimitCredentialLifetime && err == nil {
				ttl = min(ttl, limit)
			}
		}
	}
	return c.Issue(ctx, clusterName, v1alpha1.RoleAdmin, ttl)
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

	cluster, err := c.workspace.Clusters.Get(ctx, clusterName)
	if err != nil {
		return nil, nil, err
	}
	kubeconfig, err := kube.Kubeconfig(c.workspace.Clusters.ContextName(cluster, string(role)),
		&clientcmdapi.Cluster{
			Server:                   status.Endpoint,
			TLSServerName:            status.TLSServerName,
			CertificateAuthorityData: []byte(status.CertificateAuthority),
		},
		&clientcmdapi.AuthInfo{ClientCertificateData: []byte(status.Certificate), ClientKeyData: []byte(request.Key)})
	return signed, kubeconfig, err
}
