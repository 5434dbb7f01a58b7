// Package slipwaytest gives a Go test a cluster of its own.
//
//	func TestOperator(t *testing.T) {
//		config := slipwaytest.New(t)
//		client := kubernetes.NewForConfigOrDie(config)
//		...
//	}
//
// The cluster is created in the kcp workspace that $KUBECONFIG points to, and deleted when the test ends. If the test
// process is killed, the cluster is deleted when its ttl expires.
//
// To test an operator, use an [Environment]. Like controller-runtime's envtest, it installs CRDs and webhooks, and adds
// users. It needs no testing.TB, so it also works in TestMain and in a Ginkgo suite.
package slipwaytest

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/client/userclient"
	"slipway.dev/slipway/pkg/internal/client/usercontext"
)

// Options configures a test's cluster. The zero value is ready to use.
type Options struct {
	// KCP is the config of a workspace that is bound to Slipway. If it is nil, the kubeconfig is loaded as by kubectl.
	KCP *rest.Config
	// Spec is the Cluster's spec. Its TTL, 30 minutes by default, is renewed while the test runs.
	Spec v1alpha1.ClusterSpec
	// Timeout bounds the wait for the cluster. It is five minutes by default.
	Timeout time.Duration
}

// New creates a cluster, waits until it is Ready, and returns an admin's config for it. On failure, it ends the test.
func New(tb testing.TB) *rest.Config {
	tb.Helper()
	return Options{}.New(tb)
}

// New is like the package's function New, but uses these options.
func (o Options) New(tb testing.TB) *rest.Config {
	tb.Helper()
	config, err := o.start(tb)
	if err != nil {
		tb.Fatalf("slipwaytest: %v", err)
	}
	return config
}

func (o Options) start(tb testing.TB) (*rest.Config, error) {
	ctx, cancel := o.withTimeout(tb.Context())
	defer cancel()
	ephemeral, err := o.create(ctx, tb.Output())
	if err != nil {
		return nil, err
	}
	tb.Cleanup(func() {
		if err := ephemeral.Delete(context.WithoutCancel(ctx)); err != nil {
			tb.Errorf("slipwaytest: %v", err)
		}
	})

	if err := ephemeral.WaitForReady(ctx); err != nil {
		return nil, err
	}
	return clientcmd.RESTConfigFromKubeConfig(ephemeral.Kubeconfig)
}

func (o Options) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, cmp.Or(o.Timeout, 5*time.Minute))
}

// create creates the cluster, and does not wait for it.
func (o Options) create(ctx context.Context, out io.Writer) (_ *userclient.EphemeralCluster, err error) {
	if o.KCP == nil {
		if o.KCP, err = usercontext.DefaultWorkspaceConfig(); err != nil {
			return nil, fmt.Errorf("set $KUBECONFIG to a kcp workspace's kubeconfig: %w", err)
		}
	}
	workspace, err := userclient.NewForConfig(o.KCP)
	if err != nil {
		return nil, err
	}

	o.Spec.TTL = cmp.Or(o.Spec.TTL, &metav1.Duration{Duration: userclient.DefaultTTL})
	cluster := &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}, Spec: o.Spec}
	return workspace.CreateEphemeralCluster(ctx, cluster, out)
}
