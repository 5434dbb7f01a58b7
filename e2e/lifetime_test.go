//go:build e2e

package e2e

import (
	"regexp"
	"testing"

	"slipway.dev/slipway/e2e/internal/stack"
)

// k3s's own tunnel is all that watches the EndpointSlices of one namespace.
var tunnelWatches = regexp.MustCompile(`(?m)^apiserver_longrunning_requests\{.*resource="endpointslices",scope="namespace",.*verb="WATCH".*\} 1$`)

// awaitK3sRights fails for a k3s that still waits for its rights, and so will end after 15 minutes.
func awaitK3sRights(t *testing.T, c stack.Cluster) {
	t.Helper()
	stack.Eventually(t, "k3s to have its rights", func() error {
		metrics := c.Kubectl("get", "--raw", "/metrics").Try(t.Context())
		return stack.Holds(tunnelWatches.MatchString(metrics.Stdout), "its tunnel watches nothing (kubectl's error: %v)", metrics.Err())
	})
}
