//go:build e2e

package e2e

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
	"slipway.dev/slipway/e2e/internal/widgets"
	"slipway.dev/slipway/pkg/slipwaytest"
)

// The manifests of the operator widgets.
const (
	widgetCRDs     = "internal/widgets/config/crd/bases"
	widgetWebhooks = "internal/widgets/config/webhook"
)

// startOperator runs the operator widgets until the test ends, and returns when it serves its webhooks.
func startOperator(t *testing.T, cluster *rest.Config, serving webhook.Options) ctrl.Manager {
	t.Helper()
	manager, err := widgets.NewManager(cluster, serving)
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- manager.Start(ctx) }()
	t.Cleanup(func() {
		stop()
		assert.NoError(t, <-stopped)
	})
	stack.Eventually(t, "the webhook server", func() error { return manager.GetWebhookServer().StartedChecker()(nil) })
	return manager
}

func widgetClient(t *testing.T, config *rest.Config) client.Client {
	t.Helper()
	c, err := client.New(config, client.Options{Scheme: widgets.NewScheme()})
	require.NoError(t, err)
	return c
}

func newWidget(name string, size int32) *widgets.Widget {
	meta := metav1.ObjectMeta{Namespace: "default", Name: name}
	return &widgets.Widget{ObjectMeta: meta, Spec: widgets.Spec{Size: size}}
}

func minimalTestCluster(t *testing.T, w stack.Workspace) slipwaytest.Options {
	t.Helper()
	var spec v1alpha1.ClusterSpec
	spec.Secrets.Enabled, spec.Mount = new(false), new(false)
	return slipwaytest.Options{KCP: w.Config(t), Spec: spec}
}

// TestOperatorUnderSlipwaytest is an operator's own test suite, as it would be written for envtest.
func TestOperatorUnderSlipwaytest(t *testing.T) {
	parallel(t, 70*time.Second)
	w := shared.Workspace(t, stack.Bound, "alice")
	env := &slipwaytest.Environment{
		Cluster:               minimalTestCluster(t, w),
		CRDDirectoryPaths:     []string{widgetCRDs},
		Scheme:                widgets.NewScheme(),
		WebhookInstallOptions: slipwaytest.WebhookInstallOptions{Paths: []string{widgetWebhooks}},
	}
	serving := &env.WebhookInstallOptions
	t.Run("the suite", func(t *testing.T) {
		config := env.StartForTest(t)
		startOperator(t, config, webhook.Options{
			Host: serving.LocalServingHost, Port: serving.LocalServingPort, CertDir: serving.LocalServingCertDir,
		})
		admin := widgetClient(t, config)

		t.Run("owned objects are collected", func(t *testing.T) { testGarbageCollection(t, admin) })
		t.Run("the webhooks default, validate and convert", func(t *testing.T) {
			require.ErrorContains(t, admin.Create(t.Context(), newWidget("large", widgets.MaxSize+1)), "too large")
			widget := newWidget("converted", 2)
			require.NoError(t, admin.Create(t.Context(), widget))
			var converted widgets.WidgetV2
			require.NoError(t, admin.Get(t.Context(), client.ObjectKeyFromObject(widget), &converted))
			assert.Equal(t, widgets.SpecV2{Replicas: 2, Color: widgets.DefaultColor}, converted.Spec)
		})
		t.Run("users have the rights that RBAC gives them", func(t *testing.T) { testAddedUsers(t, env) })
	})
	assert.NoDirExists(t, serving.LocalServingCertDir)
	assertNoCluster(t, w)

	t.Run("a Start that fails leaves no cluster", func(t *testing.T) {
		invalid := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: "invalid"}}
		env := &slipwaytest.Environment{
			Cluster: minimalTestCluster(t, w), CRDs: []*apiextensionsv1.CustomResourceDefinition{invalid},
			Output: t.Output(),
		}
		_, err := env.Start()
		assertRefused(t, err, "install the CustomResourceDefinition invalid", "spec.group")
		assertNoCluster(t, w)
		assert.NoError(t, env.Stop())
	})
}

// testGarbageCollection runs first, because it checks that Start has waited for the garbage collector.
func testGarbageCollection(t *testing.T, c client.Client) {
	waitForPods := func(want int) {
		stack.Eventually(t, "the widget's pods", func() error {
			var pods corev1.PodList
			require.NoError(t, c.List(t.Context(), &pods, client.MatchingLabels{"widget": "owner"}))
			return stack.Expect(len(pods.Items) == want, "it has %d", len(pods.Items))
		})
	}
	widget := newWidget("owner", 2)
	require.NoError(t, c.Create(t.Context(), widget))
	waitForPods(2)

	require.NoError(t, c.Delete(t.Context(), widget))
	start := time.Now()
	waitForPods(0)
	assert.Less(t, time.Since(start), 15*time.Second, "the garbage collector did not know the kind")
	err := c.Get(t.Context(), client.ObjectKeyFromObject(widget), &appsv1.Deployment{})
	assert.True(t, apierrors.IsNotFound(err), "the Deployment is left: %v", err)
}

func testAddedUsers(t *testing.T, env *slipwaytest.Environment) {
	jane, err := env.AddUser(slipwaytest.User{Name: "jane", Groups: []string{"makers"}}, &rest.Config{QPS: 77})
	require.NoError(t, err)
	assert.EqualValues(t, 77, jane.Config().QPS)
	asJane := widgetClient(t, jane.Config())
	require.ErrorContains(t, asJane.Create(t.Context(), newWidget("janes", 1)), `User "jane" cannot create`)

	admin := shared.Login(t, env.KubeConfig)
	admin.Kubectl("create", "role", "maker", "--verb=create", "--resource=widgets.example.test").Run(t)
	admin.Kubectl("create", "rolebinding", "makers", "--role=maker", "--group=makers").Run(t)
	stack.Eventually(t, "the binding", func() error { return asJane.Create(t.Context(), newWidget("janes", 1)) })
	require.ErrorContains(t, asJane.Create(t.Context(), newWidget("large", 9)), "jane asks for too large")

	kubeconfig, err := jane.KubeConfig()
	require.NoError(t, err)
	stack.Contains(t, shared.Login(t, kubeconfig).Kubectl("auth", "whoami").Run(t), "jane", "makers")

	t.Log("a client that ignores impersonation has no rights")
	plain := jane.Config()
	plain.Impersonate = rest.ImpersonationConfig{}
	assert.True(t, apierrors.IsForbidden(widgetClient(t, plain).List(t.Context(), &corev1.SecretList{})))

	root, err := env.AddUser(slipwaytest.User{Name: "root", Groups: []string{"system:masters"}}, nil)
	require.NoError(t, err)
	assert.NoError(t, widgetClient(t, root.Config()).List(t.Context(), &corev1.SecretList{}))
}
