package install

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/frontinfo"
)

// ProviderContext is the name of the context in the provider's kubeconfig.
const ProviderContext = "slipway-provider"

const (
	providerNamespace = v1alpha1.ProviderNamespace
	providerAccount   = "provider"
	// providerToken is the Secret with the provider's token. Deleting it revokes the token.
	providerToken = "provider-token"
)

// providerKubeconfig ensures the provider's identity, and returns a kubeconfig for it.
func (i installer) providerKubeconfig(ctx context.Context) ([]byte, error) {
	token, err := i.ensureProviderToken(ctx)
	if err != nil {
		return nil, err
	}
	admin := rest.CopyConfig(i.KCP)
	if err := rest.LoadTLSFiles(admin); err != nil {
		return nil, err
	}
	base, _ := kube.SplitHost(admin.Host)
	return kube.Kubeconfig(ProviderContext, &clientcmdapi.Cluster{
		Server:                   base + i.Workspace.RequestPath(),
		CertificateAuthorityData: admin.CAData,
		TLSServerName:            admin.ServerName,
		InsecureSkipTLSVerify:    admin.Insecure,
	}, &clientcmdapi.AuthInfo{Token: token})
}

// ensureProviderToken applies the provider's service account, its roles and its token Secret, and returns the token.
func (i installer) ensureProviderToken(ctx context.Context) (string, error) {
	if err := i.applyNamespace(ctx, providerNamespace); err != nil {
		return "", err
	}
	uid, err := i.ensureServiceAccount(ctx)
	if err != nil {
		return "", err
	}
	account := rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: providerNamespace, Name: providerAccount}
	if err := errors.Join(
		i.grantClusterRole(ctx, "kcp/provider-role.yaml", account),
		i.grantRole(ctx, providerNamespace, "kcp/records-role.yaml", account),
		i.grantRole(ctx, frontinfo.Namespace, "kcp/publish-role.yaml", account),
	); err != nil {
		return "", err
	}

	secrets := kube.Secrets.In(i.client, providerNamespace)
	if err := apply(ctx, secrets, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: providerToken, Annotations: map[string]string{
			corev1.ServiceAccountNameKey: providerAccount,
			// With the UID, kcp cannot mistake this for a Secret of an earlier account of the same name.
			corev1.ServiceAccountUIDKey: string(uid),
		}},
		Type: corev1.SecretTypeServiceAccountToken,
	}); err != nil {
		return "", err
	}
	secret, err := secrets.WaitFor(ctx, providerToken, func(s *corev1.Secret) (bool, error) {
		return s != nil && len(s.Data[corev1.ServiceAccountTokenKey]) > 0, nil
	})
	if err != nil {
		return "", fmt.Errorf("wait for the provider's token: %w", err)
	}
	return string(secret.Data[corev1.ServiceAccountTokenKey]), nil
}

// ensureServiceAccount returns the UID of the provider's service account. It replaces an account whose token has been
// revoked: such a token holds no time and nothing random, so the same account would get the same token again.
func (i installer) ensureServiceAccount(ctx context.Context) (types.UID, error) {
	accounts := kube.ServiceAccounts.In(i.client, providerNamespace)
	old, err := accounts.Get(ctx, providerAccount)
	if err == nil {
		if _, err = kube.Secrets.In(i.client, providerNamespace).Get(ctx, providerToken); apierrors.IsNotFound(err) {
			err = accounts.Delete(ctx, providerAccount, old.UID)
		}
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return "", fmt.Errorf("check the provider's service account: %w", err)
	}

	err = apply(ctx, accounts, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: providerAccount}})
	if err != nil {
		return "", err
	}
	account, err := accounts.Get(ctx, providerAccount)
	if err != nil {
		return "", fmt.Errorf("read the provider's service account: %w", err)
	}
	return account.UID, nil
}
