// Package slipwaytest gives a Go test a cluster of its own.
//
//	func TestOperator(t *testing.T) {
//		config := slipwaytest.New(t)
//		client := kubernetes.NewForConfigOrDie(config)
//		...
//	}
//
// The cluster is made in the kcp workspace that $KUBECONFIG leads to, and deleted when the test
// ends. If the test's process is killed, the cluster's ttl removes it.
package slipwaytest

import (
	"cmp"
	"context"
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/client/userclient"
)

// Options describes a test's cluster. The zero value is ready.
type Options struct {
	// KCP leads to a bound workspace. Without it, the kubeconfig is found as kubectl finds it.
	KCP *rest.Config
	// Spec is the Cluster's. Its TTL, 30 minutes by default, is extended while the test runs.
	Spec v1alpha1.ClusterSpec
	// Timeout bounds the wait for the cluster. It is five minutes by default.
	Timeout time.Duration
}

// New returns an admin's way into a fresh cluster that is Ready, or ends the test.
func New(tb testing.TB) *rest.Config {
	tb.Helper()
	return Options{}.New(tb)
}

// New is the function New, with options.
func (o Options) New(tb testing.TB) *rest.Config {
	tb.Helper()
	config, err := o.start(tb)
	if err != nil {
		tb.Fatalf("slipwaytest: %v", err)
	}
	return config
}

func (o Options) start(tb testing.TB) (_ *rest.Config, err error) {
	if o.KCP == nil {
		if o.KCP, err = clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig(); err != nil {
			return nil, fmt.Errorf("set $KUBECONFIG to a kcp workspace's kubeconfig: %w", err)
		}
	}
	workspace, err := userclient.Enter(o.KCP)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(tb.Context(), cmp.Or(o.Timeout, 5*time.Minute))
	defer cancel()
	o.Spec.TTL = cmp.Or(o.Spec.TTL, &metav1.Duration{Duration: userclient.DefaultTTL})
	lease, err := workspace.Borrow(ctx, &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}, Spec: o.Spec}, tb.Output())
	if err != nil {
		return nil, err
	}
	tb.Cleanup(func() {
		if err := lease.Return(context.WithoutCancel(ctx)); err != nil {
			tb.Errorf("slipwaytest: %v", err)
		}
	})
	if err := lease.Open(ctx); err != nil {
		return nil, err
	}
	return clientcmd.RESTConfigFromKubeConfig(lease.Kubeconfig)
}
