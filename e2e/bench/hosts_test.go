//go:build e2e

package bench

import (
	"context"
	"net"
	"testing"

	"k8s.io/client-go/rest"

	"slipway.dev/slipway/e2e/internal/stack"
)

func TestAcrossHosts(t *testing.T) {
	stack.RequireRoot(t)
	hosts := stack.NewHosts(t, stack.Start(t), "root:hosts")
	near, far := hosts.Add(t, "one"), hosts.Add(t, "two")
	w := hosts.Workspace(t)
	c := w.Create(t, "timed")
	if c.Status.Host == far.Name {
		near, far = far, near
	}
	if c.Status.Host != near.Name {
		t.Fatalf("the cluster's host is %q", c.Status.Host)
	}
	through := func(host *stack.Host) *rest.Config {
		config := c.Config(t)
		config.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) { return host.Dial(ctx) }
		return config
	}
	latency := medianGET(t, through(near), through(far))
	report(t, []figure{{
		name: "median GET through another host, beside its own",
		unit: "ms", slipway: latency[1], baseline: latency[0], target: maxExtra(0.5),
	}})
}
