package slipwaytest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/pkg/internal/kube"
)

const (
	// impersonator names the service account behind all added users, and its role.
	impersonator = "slipwaytest-impersonator"
	// tokenLifetime only has to outlast the tests, because the token is void without its cluster.
	tokenLifetime = 30 * 24 * time.Hour
)

// User is a user to add. It has only the rights that the cluster's RBAC gives to its name and groups.
type User struct {
	Name   string
	Groups []string
}

// AuthenticatedUser is an added user's login.
type AuthenticatedUser struct{ config *rest.Config }

// AddUser returns a login for any name and groups, system:masters included. It is safe for concurrent use. baseConfig
// may be nil, and otherwise supplies the settings of the client, such as its QPS.
//
// The login impersonates the user, from a service account that may do nothing else. So a client that ignores
// impersonation is refused, and never acts as an admin. Authorization and webhooks see only the user.
func (e *Environment) AddUser(user User, baseConfig *rest.Config) (*AuthenticatedUser, error) {
	ctx, cancel := e.Cluster.withTimeout(context.Background())
	defer cancel()
	config, err := e.addUser(ctx, user, cmp.Or(baseConfig, e.Config))
	if err != nil {
		return nil, fmt.Errorf("slipwaytest: add the user %q: %w", user.Name, err)
	}
	return &AuthenticatedUser{config}, nil
}

func (e *Environment) addUser(ctx context.Context, user User, base *rest.Config) (*rest.Config, error) {
	if e.cluster == nil {
		return nil, errors.New("the Environment is not running")
	}
	if user.Name == "" {
		return nil, errors.New("a user needs a name")
	}
	token, err := newImpersonatorToken(ctx, e.Config)
	if err != nil {
		return nil, err
	}
	config := rest.AnonymousClientConfig(base)
	config.Host = e.Config.Host
	config.TLSClientConfig = rest.TLSClientConfig{ServerName: e.Config.ServerName, CAData: e.Config.CAData}
	config.BearerToken = token
	config.Impersonate = rest.ImpersonationConfig{UserName: user.Name, Groups: slices.Clone(user.Groups)}
	return config, waitForLogin(ctx, config)
}

func newImpersonatorToken(ctx context.Context, admin *rest.Config) (string, error) {
	client, err := dynamic.NewForConfig(admin)
	if err != nil {
		return "", err
	}
	account := metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: impersonator}
	role := metav1.ObjectMeta{Name: impersonator}
	err = errors.Join(
		install(ctx, client, kube.ServiceAccounts, &corev1.ServiceAccount{ObjectMeta: account}),
		install(ctx, client, kube.ClusterRoles, &rbacv1.ClusterRole{ObjectMeta: role, Rules: []rbacv1.PolicyRule{{
			Verbs: []string{"impersonate"}, APIGroups: []string{""},
			Resources: []string{"users", "groups", "serviceaccounts"},
		}}}),
		install(ctx, client, kube.ClusterRoleBindings, &rbacv1.ClusterRoleBinding{
			ObjectMeta: role,
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kube.ClusterRoles.Name, Name: role.Name},
			Subjects: []rbacv1.Subject{
				{Kind: rbacv1.ServiceAccountKind, Namespace: account.Namespace, Name: account.Name},
			},
		}))
	if err != nil {
		return "", err
	}

	core, err := coreclient.NewForConfig(admin)
	if err != nil {
		return "", err
	}
	request := &authenticationv1.TokenRequest{}
	request.Spec.ExpirationSeconds = new(int64(tokenLifetime.Seconds()))
	accounts := core.ServiceAccounts(account.Namespace)
	request, err = accounts.CreateToken(ctx, account.Name, request, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return request.Status.Token, nil
}

// waitForLogin returns once the authorizer has seen the impersonator's new role.
func waitForLogin(ctx context.Context, config *rest.Config) error {
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	return wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		err := client.RESTClient().Get().AbsPath("/version").Do(ctx).Error() // every user may read this
		if apierrors.IsForbidden(err) {
			return false, nil
		}
		return true, err
	})
}

// Config returns a new copy of the user's config.
func (u *AuthenticatedUser) Config() *rest.Config { return rest.CopyConfig(u.config) }

// KubeConfig returns the user's kubeconfig.
func (u *AuthenticatedUser) KubeConfig() ([]byte, error) {
	c := u.config
	return kube.Kubeconfig("slipwaytest",
		&clientcmdapi.Cluster{Server: c.Host, TLSServerName: c.ServerName, CertificateAuthorityData: c.CAData},
		&clientcmdapi.AuthInfo{
			Token: c.BearerToken, Impersonate: c.Impersonate.UserName, ImpersonateGroups: c.Impersonate.Groups,
		})
}
