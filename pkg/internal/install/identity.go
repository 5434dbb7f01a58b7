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
	"k8s.io/client-go/dynamic"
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
	// Deleting this Secret revokes the provider's token.
	providerToken = "provider-token"
)

// providerIdentity makes the provider's service account, and returns a kubeconfig for it.
func providerIdentity(ctx context.Context, client dynamic.Interface, c Config) ([]byte, error) {
	role, err := applyRole(ctx, client, "kcp/provider-role.yaml")
	if err != nil {
		return nil, err
	}
	if err := Apply(ctx, kube.Namespaces.On(client), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: providerNamespace}}); err != nil {
		return nil, err
	}
	uid, err := applyAccount(ctx, client)
	if err != nil {
		return nil, err
	}
	account := rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: providerNamespace, Name: providerAccount}
	if err := errors.Join(
		Grant(ctx, client, role, role, account),
		grantIn(ctx, client, providerNamespace, "kcp/records-role.yaml", account),
		grantIn(ctx, client, frontinfo.Namespace, "kcp/publish-role.yaml", account),
	); err != nil {
		return nil, err
	}
	secrets := kube.Secrets.In(client, providerNamespace)
	if err := Apply(ctx, secrets, &corev1.Secret{
		// With the UID, kcp cannot take it for a Secret of the account before.
		ObjectMeta: metav1.ObjectMeta{Name: providerToken, Annotations: map[string]string{
			corev1.ServiceAccountNameKey: providerAccount, corev1.ServiceAccountUIDKey: string(uid),
		}},
		Type: corev1.SecretTypeServiceAccountToken,
	}); err != nil {
		return nil, err
	}
	secret, err := secrets.Until(ctx, providerToken, func(s *corev1.Secret) (bool, error) {
		return s != nil && len(s.Data[corev1.ServiceAccountTokenKey]) > 0, nil
	})
	if err != nil {
		return nil, fmt.Errorf("wait for the provider's token: %w", err)
	}

	admin := rest.CopyConfig(c.KCP)
	if err := rest.LoadTLSFiles(admin); err != nil {
		return nil, err
	}
	base, _ := kube.SplitHost(admin.Host)
	return kube.Kubeconfig(ProviderContext, &clientcmdapi.Cluster{
		Server:                   base + c.Workspace.RequestPath(),
		CertificateAuthorityData: admin.CAData,
		TLSServerName:            admin.ServerName,
		InsecureSkipTLSVerify:    admin.Insecure,
	}, &clientcmdapi.AuthInfo{Token: string(secret.Data[corev1.ServiceAccountTokenKey])})
}

// applyAccount replaces an account whose token has been revoked. Such a token holds no time and nothing random,
// so the same account would get the same one again.
func applyAccount(ctx context.Context, client dynamic.Interface) (types.UID, error) {
	accounts := kube.ServiceAccounts.In(client, providerNamespace)
	old, err := accounts.Get(ctx, providerAccount)
	if err == nil {
		if _, err = kube.Secrets.In(client, providerNamespace).Get(ctx, providerToken); apierrors.IsNotFound(err) {
			err = accounts.Delete(ctx, providerAccount, old.UID)
		}
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return "", fmt.Errorf("check the provider's service account: %w", err)
	}
	if err := Apply(ctx, accounts, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: providerAccount}}); err != nil {
		return "", err
	}
	account, err := accounts.Get(ctx, providerAccount)
	if err != nil {
		return "", fmt.Errorf("read the provider's service account: %w", err)
	}
	return account.UID, nil
}

// grantIn makes the Role of a manifest in a namespace, and binds it to subjects.
func grantIn(ctx context.Context, client dynamic.Interface, namespace, file string, subjects ...rbacv1.Subject) error {
	role, err := manifest[rbacv1.Role](file)
	if err != nil {
		return err
	}
	if err := Apply(ctx, kube.Roles.In(client, namespace), role); err != nil {
		return err
	}
	return Apply(ctx, kube.RoleBindings.In(client, namespace), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kube.Roles.Name, Name: role.Name},
		Subjects:   subjects,
	})
}
