package slipwaytest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/pkg/internal/client/userclient"
)

// Environment is a cluster for an operator's tests. Its fields and methods have the names of those in
// controller-runtime's envtest.Environment. Unlike there, the cluster runs Kubernetes' controllers: owned objects are
// garbage collected, namespaces can be deleted, and a Deployment gets its ReplicaSet.
//
//	env := &slipwaytest.Environment{
//		CRDDirectoryPaths:     []string{"../../config/crd/bases"},
//		WebhookInstallOptions: slipwaytest.WebhookInstallOptions{Paths: []string{"../../config/webhook"}},
//	}
//	config, err := env.Start()
//	...
//	err = env.Stop()
//
// The zero value is a cluster with no CRD and no webhook. An Environment is started only once.
type Environment struct {
	// Cluster selects the workspace, and configures the cluster. Its Timeout bounds Start, and each AddUser.
	Cluster Options

	// CRDDirectoryPaths are YAML or JSON files, or folders of them, whose CRDs are installed. Objects of other kinds,
	// and subfolders, are ignored. A path that is missing, or has no CRD, is an error.
	CRDDirectoryPaths []string
	// CRDs are installed too. Of several with the same name, the one from the last path is used.
	CRDs []*apiextensionsv1.CustomResourceDefinition
	// Scheme decides which CRDs get a conversion webhook: those whose kind has several versions in it, one of which is
	// a conversion.Hub. The others get none, whatever their files say. It is client-go's scheme by default.
	Scheme *runtime.Scheme
	// WebhookInstallOptions names the admission webhooks, and tells the test where to serve them.
	WebhookInstallOptions WebhookInstallOptions
	// SkipGarbageCollectorWait makes Start return up to 30 s sooner. That is how often the garbage collector looks for
	// new kinds, and until it has found the CRDs, it deletes nothing that their objects own.
	SkipGarbageCollectorWait bool
	// Output receives progress and warnings. It is standard error by default.
	Output io.Writer

	// Config is the admin's config. Start sets it.
	Config *rest.Config
	// KubeConfig is the admin's kubeconfig. Start sets it.
	KubeConfig []byte

	cluster  *userclient.EphemeralCluster
	endpoint *webhookEndpoint
}

// StartForTest is Start for one test. It ends the test on failure, and stops the Environment when the test ends.
func (e *Environment) StartForTest(tb testing.TB) *rest.Config {
	tb.Helper()
	e.Output = cmp.Or(e.Output, tb.Output())
	config, err := e.Start()
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := e.Stop(); err != nil {
			tb.Error(err)
		}
	})
	return config
}

// Start creates the cluster, installs the CRDs and the webhooks, and returns the admin's config. If it fails, it
// leaves nothing behind.
func (e *Environment) Start() (*rest.Config, error) {
	if e.Config != nil {
		return nil, errors.New("slipwaytest: this Environment has already been started")
	}
	ctx, cancel := e.Cluster.withTimeout(context.Background())
	defer cancel()
	if err := e.start(ctx, cmp.Or[io.Writer](e.Output, os.Stderr)); err != nil {
		return nil, errors.Join(fmt.Errorf("slipwaytest: %w", err), e.Stop())
	}
	return e.Config, nil
}

func (e *Environment) start(ctx context.Context, out io.Writer) (err error) {
	// A mistake in a file shows before there is a cluster to wait for.
	crds, err := e.loadCRDs()
	if err != nil {
		return err
	}
	webhooks, err := e.WebhookInstallOptions.load()
	if err != nil {
		return err
	}
	if e.endpoint, err = e.WebhookInstallOptions.newEndpoint(ctx); err != nil {
		return err
	}
	defer e.endpoint.releasePort()

	if err := e.createCluster(ctx, out); err != nil {
		return err
	}
	client, err := dynamic.NewForConfig(e.Config)
	if err != nil {
		return err
	}
	if err := e.endpoint.connect(ctx, e.Config, out); err != nil {
		return err
	}
	if err := e.installCRDs(ctx, client, crds); err != nil {
		return err
	}
	// The webhooks come last, because nothing serves them yet, and they could refuse the steps above.
	return webhooks.install(ctx, client, e.endpoint)
}

func (e *Environment) createCluster(ctx context.Context, out io.Writer) (err error) {
	if e.cluster, err = e.Cluster.create(ctx, out); err != nil {
		return err
	}
	if err := e.cluster.WaitForReady(ctx); err != nil {
		return err
	}
	e.KubeConfig = e.cluster.Kubeconfig
	if e.Config, err = clientcmd.RESTConfigFromKubeConfig(e.KubeConfig); err != nil {
		return err
	}
	e.Config.QPS, e.Config.Burst = 1000, 2000 // client-go's default of 5 would slow a test down
	return nil
}

// Stop deletes the cluster and the serving certificate. It does nothing unless the Environment is running.
func (e *Environment) Stop() (err error) {
	if e.endpoint != nil {
		err = e.endpoint.close()
	}
	if e.cluster != nil {
		err = errors.Join(err, e.cluster.Delete(context.Background()))
	}
	e.endpoint, e.cluster = nil, nil
	if err != nil {
		return fmt.Errorf("slipwaytest: %w", err)
	}
	return nil
}
