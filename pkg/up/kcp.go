package up

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/kcp-dev/kcp/sdk/apis/core"
	tenancyv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/tenancy/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/internal/ports"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/files/kubeconfigfile"
	"slipway.dev/slipway/pkg/internal/install"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/state/supervisor"
)

const (
	adminKubeconfig    = "admin.kubeconfig"
	userKubeconfig     = "user.kubeconfig"
	providerKubeconfig = "provider.kubeconfig"
)

// DemoWorkspace is the bound workspace that every instance has.
const DemoWorkspace = "root:demo"

// prepareUsers writes the token file, and starts the webhook that serves it until ctx ends.
func (in *instance) prepareUsers(ctx context.Context) error {
	if err := os.MkdirAll(in.dir.Path("kcp"), 0o700); err != nil {
		return err
	}
	lock, err := lockUsers(ctx, in.dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	// kcp's own admin token changes at each start, so the admin is a user of the token file too.
	if in.tokens, err = ensureUsers(tokenFile(in.dir)); err != nil {
		return err
	}
	return in.startTokenWebhook(ctx)
}

// startKCP starts kcp, waits until it is ready, and returns its admin's client configuration.
func (in *instance) startKCP(ctx context.Context) (*rest.Config, error) {
	serving, err := in.settings.KCPCA.Issue(pki.Leaf{Name: "kcp", Hosts: []string{ports.IP, "localhost"}})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(
		atomicfile.Write(in.dir.Path("kcp", "serving.pem"), []byte(serving.Cert+in.settings.KCPCA.Cert)),
		atomicfile.Write(in.dir.Path("kcp", "serving.key"), []byte(serving.Key)),
		in.writeKubeconfig(ctx, adminKubeconfig, adminUser, core.RootCluster.Path()),
		in.writeKubeconfig(ctx, userKubeconfig, demoUser, logicalcluster.NewPath(DemoWorkspace)),
	); err != nil {
		return nil, err
	}

	in.children.Start(supervisor.Child{
		Role:         state.RoleKCP,
		Path:         in.KCP,
		Args:         in.kcpArgs(),
		InheritsLock: true,
		Env:          append(os.Environ(), components.KCPFrontsVariable+"="+in.frontsDir()),
	})

	admin := in.settings.kcpConfig(core.RootCluster.Path(), in.tokens[adminUser])
	return admin, waitForReadyz(ctx, admin)
}

func waitForReadyz(ctx context.Context, config *rest.Config) error {
	config = dynamic.ConfigFor(config)
	config.Host, _ = kube.SplitHost(config.Host)
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return err
	}
	return poll(ctx, func() bool { return client.Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error() == nil })
}

func (in *instance) kcpArgs() []string {
	return []string{
		"start",
		"--root-directory=" + in.dir.Path("kcp"),
		"--bind-address=" + ports.IP,
		fmt.Sprintf("--secure-port=%d", in.settings.KCPPort),
		fmt.Sprintf("--embedded-etcd-client-port=%d", in.etcdClientPort),
		fmt.Sprintf("--embedded-etcd-peer-port=%d", in.etcdPeerPort),
		// Without these flags, kcp advertises, to its clients and to itself, the address of the default route.
		"--external-hostname=" + ports.IP,
		"--shard-base-url=" + in.settings.kcpURL(),
		"--shard-external-url=" + in.settings.kcpURL(),
		"--tls-cert-file=" + in.dir.Path("kcp", "serving.pem"),
		"--tls-private-key-file=" + in.dir.Path("kcp", "serving.key"),
		"--token-auth-file=" + tokenFile(in.dir),
		"--authentication-token-webhook-config-file=" + in.webhookConfigFile(),
		"--authentication-token-webhook-version=v1",
		"--authentication-token-webhook-cache-ttl=0s", // the default would also keep a refusal for two minutes
		fmt.Sprint("--feature-gates=WorkspaceMounts=", in.mountsEnabled()),
		"-v=0",
	}
}

// reserveEtcdPorts reserves new ports for each run of "up", because only kcp needs to know them. Both ports require a
// client certificate from the state folder.
func (in *instance) reserveEtcdPorts(ctx context.Context) (err error) {
	if in.etcdClientPort, err = ports.ReserveEphemeral(ctx); err != nil {
		return err
	}
	in.etcdPeerPort, err = ports.ReserveEphemeral(ctx)
	return err
}

// writeKubeconfig renews a user's entries in a file of the state folder. People work in these files, so it keeps what
// they have added, and their current context.
func (in *instance) writeKubeconfig(ctx context.Context, file, user string, workspace logicalcluster.Path) error {
	content, err := in.settings.kubeconfig(user, workspace, in.tokens[user])
	if err != nil {
		return err
	}
	own, err := clientcmd.Load(content)
	if err != nil {
		return err
	}
	err = kubeconfigfile.File{Path: in.dir.Path(file)}.Edit(ctx, func(config *clientcmdapi.Config) {
		kubeconfigfile.Merge(config, own)
		if config.Contexts[config.CurrentContext] == nil {
			config.CurrentContext = user
		}
	})
	if err != nil {
		return fmt.Errorf("%w; to get a new %s, move it away", err, file)
	}
	return nil
}

func (in *instance) install(ctx context.Context, admin *rest.Config) error {
	kubeconfig, err := install.Run(ctx, install.Config{
		KCP:       admin,
		Workspace: logicalcluster.NewPath(v1alpha1.DefaultExportPath),
		AllowBind: []string{"system:authenticated"},
	})
	if err != nil {
		return err
	}
	return kubeconfigfile.File{Path: in.dir.Path(providerKubeconfig)}.Use(ctx, kubeconfig)
}

// ensureDemoWorkspace creates the demo workspace, and waits until the demo user may work in it.
func (in *instance) ensureDemoWorkspace(ctx context.Context, admin *rest.Config) error {
	path := logicalcluster.NewPath(DemoWorkspace)
	bound := tenancyv1alpha1.WorkspaceTypeReference{Path: v1alpha1.DefaultExportPath, Name: install.WorkspaceType}
	client, err := install.EnsureWorkspace(ctx, admin, path, bound)
	if err != nil {
		return err
	}
	subject := rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: demoUser}
	if err := install.BindClusterRole(ctx, client, "demo-admin", "cluster-admin", subject); err != nil {
		return err
	}

	if client, err = dynamic.NewForConfig(in.settings.kcpConfig(path, in.tokens[demoUser])); err != nil {
		return err
	}
	return poll(ctx, func() bool {
		_, err := kube.APIBindings.On(client).List(ctx, metav1.ListOptions{})
		return err == nil
	})
}
