package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/client/usercontext"
	"slipway.dev/slipway/pkg/internal/kube"
)

// fallbackTTL is the lifetime of a Credential that stands in for the admin kubeconfig.
const fallbackTTL = 24 * time.Hour

var roles = []string{string(v1alpha1.RoleAdmin), string(v1alpha1.RoleEdit), string(v1alpha1.RoleView)}

// clusterLogin is one way into a cluster. With neither credential nor viaKCP, it is the admin kubeconfig.
type clusterLogin struct {
	kubeconfig []byte
	credential *v1alpha1.Credential
	viaKCP     bool
}

func credentialLogin(credential *v1alpha1.Credential, kubeconfig []byte, err error) (clusterLogin, error) {
	return clusterLogin{kubeconfig: kubeconfig, credential: credential}, err
}

func kcpLogin(ctx context.Context, w *workspace, cluster *v1alpha1.Cluster) (clusterLogin, error) {
	kubeconfig, err := loginKubeconfig(ctx, w, cluster)
	return clusterLogin{kubeconfig: kubeconfig, viaKCP: true}, err
}

// entry returns the login in the form that is saved in a file. from is the context that reached w.
func (l clusterLogin) entry(
	w *workspace, from usercontext.Workspace, cluster *v1alpha1.Cluster,
) (usercontext.Entry, error) {
	from.URL = w.Config.Host
	origin := usercontext.Origin{Workspace: from, Cluster: cluster.Name, ID: cluster.Status.ID}
	if l.credential != nil {
		origin.Credential = l.credential.Name
	}
	return usercontext.NewEntry(l.kubeconfig, origin)
}

// loginFlags are the flags with which a user chooses a clusterLogin.
type loginFlags struct {
	role  v1alpha1.Role
	ttl   time.Duration
	login bool
}

func (l *loginFlags) addTo(f *pflag.FlagSet) {
	f.StringVar((*string)(&l.role), "role", "", "create a Credential with this role: admin, edit or view")
	f.DurationVar(&l.ttl, "ttl", 0, "with --role, how long the Credential is valid (default 24h)")
	f.BoolVar(&l.login, "login", false, "authenticate with your kcp login, at the Cluster's status.URL")
}

func (l *loginFlags) validate() error {
	switch {
	case l.role != "" && !slices.Contains(roles, string(l.role)):
		return fmt.Errorf("--role %q is not known: give admin, edit or view", l.role)
	case l.login && l.role != "":
		return errors.New("--login and --role exclude each other: with --login, kcp decides the role")
	case l.ttl != 0 && l.role == "":
		return errors.New("--ttl needs --role: only a Credential expires")
	case l.ttl != 0:
		return validateTTL(l.ttl)
	}
	return nil
}

// loginKubeconfig returns a kubeconfig that sends the user's kcp token to a provisioned Cluster's status.URL.
func loginKubeconfig(ctx context.Context, w *workspace, cluster *v1alpha1.Cluster) ([]byte, error) {
	login := w.Config
	if !hasBearerToken(login) {
		return nil, errors.New("your kcp login is not a bearer token, and only kcp can check it: " +
			"use --role for a Credential")
	}
	server, err := w.Clusters.VerifiedServer(ctx, cluster)
	if err != nil {
		return nil, err
	}
	name, err := w.WhoAmI(ctx)
	if err != nil {
		return nil, err
	}

	user := &clientcmdapi.AuthInfo{
		TokenFile:    login.BearerTokenFile,
		Exec:         login.ExecProvider,
		AuthProvider: login.AuthProvider,
	}
	if user.TokenFile == "" {
		user.Token = login.BearerToken
	}
	return kube.Kubeconfig(w.Clusters.ContextName(cluster, "kcp:"+name), server, user)
}

// hasBearerToken reports whether a login has a token, or a way to get one.
func hasBearerToken(c *rest.Config) bool {
	return c.BearerToken != "" || c.BearerTokenFile != "" || c.ExecProvider != nil || c.AuthProvider != nil
}
