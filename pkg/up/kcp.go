package up

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"

	tenancyv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/tenancy/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/install"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/network/ports"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/supervisor"
)

const (
	adminKubeconfig    = "admin.kubeconfig"
	userKubeconfig     = "user.kubeconfig"
	providerKubeconfig = "provider.kubeconfig"
	demoWorkspace      = "root:demo"
)

func (in *instance) kcpURL() string { return "https://" + ports.Loopback(in.settings.KCPPort) }

// startKCP returns the admin's way to a kcp that is ready.
func (in *instance) startKCP(ctx context.Context) (*rest.Config, error) {
	if err := os.MkdirAll(in.dir.Path("kcp"), 0o700); err != nil {
		return nil, err
	}
	// kcp's own admin token changes at each start, so the admin is a user of the token file too.
	tokens, err := ensureUsers(in.dir.Path("kcp", "tokens.csv"))
	if err != nil {
		return nil, err
	}
	serving, err := in.settings.KCPCA.Issue(pki.Leaf{Name: "kcp", Hosts: []string{ports.IP, "localhost"}})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(
		atomicfile.Write(in.dir.Path("kcp", "serving.pem"), []byte(serving.Cert+in.settings.KCPCA.Cert)),
		atomicfile.Write(in.dir.Path("kcp", "serving.key"), []byte(serving.Key)),
		in.writeKubeconfig(adminKubeconfig, adminUser, "root", tokens[adminUser]),
		in.writeKubeconfig(userKubeconfig, demoUser, demoWorkspace, tokens[demoUser]),
	); err != nil {
		return nil, err
	}
	in.children.Start(supervisor.Child{
		Role: state.RoleKCP, Path: in.KCP, Args: in.kcpArgs(), Prepare: in.etcdArgs, Foreign: true,
		Env: append(os.Environ(), components.KCPFrontsVariable+"="+in.frontsDir()),
	})

	admin := &rest.Config{
		Host: in.kcpURL(), BearerToken: tokens[adminUser], QPS: -1, WarningHandler: rest.NoWarnings{},
		TLSClientConfig: rest.TLSClientConfig{CAData: []byte(in.settings.KCPCA.Cert)},
	}
	client, err := rest.HTTPClientFor(admin)
	if err != nil {
		return nil, err
	}
	return admin, await(ctx, func() bool { return answersOK(ctx, client, in.kcpURL()+"/readyz") })
}

func (in *instance) kcpArgs() []string {
	return []string{
		"start",
		"--root-directory=" + in.dir.Path("kcp"),
		"--bind-address=" + ports.IP,
		fmt.Sprintf("--secure-port=%d", in.settings.KCPPort),
		// Without these, kcp tells its clients, and itself, the address of the machine's default route.
		"--external-hostname=" + ports.IP,
		"--shard-base-url=" + in.kcpURL(),
		"--shard-external-url=" + in.kcpURL(),
		"--tls-cert-file=" + in.dir.Path("kcp", "serving.pem"),
		"--tls-private-key-file=" + in.dir.Path("kcp", "serving.key"),
		"--token-auth-file=" + in.dir.Path("kcp", "tokens.csv"),
		fmt.Sprint("--feature-gates=WorkspaceMounts=", in.mountsOn()),
		"-v=0",
	}
}

// etcdArgs picks new ports at each start: only kcp needs to know them. Both take only a client certificate
// from the state folder.
func (in *instance) etcdArgs(ctx context.Context) ([]string, error) {
	client, err := ports.Free(ctx, in.settings.Port, in.settings.KCPPort)
	if err != nil {
		return nil, err
	}
	peer, err := ports.Free(ctx, in.settings.Port, in.settings.KCPPort, client)
	return []string{fmt.Sprintf("--embedded-etcd-client-port=%d", client), fmt.Sprintf("--embedded-etcd-peer-port=%d", peer)}, err
}

func answersOK(ctx context.Context, client *http.Client, url string) bool {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false
	}
	resp, err := client.Do(req)
	if err != nil {
		return false
	}
	resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

func (in *instance) writeKubeconfig(file, user, workspace, token string) error {
	content, err := kube.Kubeconfig(user,
		&clientcmdapi.Cluster{Server: in.kcpURL() + "/clusters/" + workspace, CertificateAuthorityData: []byte(in.settings.KCPCA.Cert)},
		&clientcmdapi.AuthInfo{Token: token})
	if err != nil {
		return err
	}
	return atomicfile.Write(in.dir.Path(file), content)
}

func (in *instance) install(ctx context.Context, admin *rest.Config) error {
	kubeconfig, err := install.Run(ctx, install.Config{
		KCP: admin, Workspace: logicalcluster.NewPath(v1alpha1.DefaultExportPath), AllowBind: []string{"system:authenticated"},
	})
	if err != nil {
		return err
	}
	return atomicfile.Write(in.dir.Path(providerKubeconfig), kubeconfig)
}

// ensureDemo returns when the demo user may work in the demo workspace.
func (in *instance) ensureDemo(ctx context.Context, admin *rest.Config) error {
	path := logicalcluster.NewPath(demoWorkspace)
	bound := tenancyv1alpha1.WorkspaceTypeReference{Path: v1alpha1.DefaultExportPath, Name: install.WorkspaceType}
	if err := install.EnsureWorkspace(ctx, admin, path, bound); err != nil {
		return err
	}
	client, err := kube.WorkspaceClient(admin, path)
	if err != nil {
		return err
	}
	if err := install.Grant(ctx, client, "demo-admin", "cluster-admin", rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: demoUser}); err != nil {
		return err
	}
	user, err := clientcmd.BuildConfigFromFlags("", in.dir.Path(userKubeconfig))
	if err != nil {
		return err
	}
	if client, err = kube.WorkspaceClient(user, path); err != nil {
		return err
	}
	return await(ctx, func() bool {
		_, err := kube.APIBindings.On(client).List(ctx, metav1.ListOptions{})
		return err == nil
	})
}
