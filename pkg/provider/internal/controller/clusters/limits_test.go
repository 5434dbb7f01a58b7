package clusters

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func (e *env) expectSnapshot(name, reason string, parts ...string) {
	e.Helper()
	conditions := kcptest.Get(e, kube.Snapshots.On(e.workspace), name).Status.Conditions
	e.requireCondition(conditions, v1alpha1.ConditionReady, reason, parts...)
}

func TestTheDefaultCountsApplyUntilAPolicyRaisesThem(t *testing.T) {
	run(t, func(e *env) {
		e.startHost(options{defaults: policies.Defaults{v1alpha1.LimitClusters: 1, v1alpha1.LimitSnapshots: 1}})
		e.create("dev", v1alpha1.ClusterSpec{})
		e.create("second", v1alpha1.ClusterSpec{})
		e.expectReady("second", v1alpha1.ReasonLimitReached, "the default limit allows at most 1 cluster "+
			"(maxClusters, which the operator can raise with a Policy), and 1 is in use")
		e.snapshot("dev", "first")
		e.snapshot("dev", "second")
		e.expectSnapshot("second", v1alpha1.ReasonLimitReached, "at most 1 snapshot (maxSnapshots")

		e.policy("more", v1alpha1.PolicySpec{MaxClusters: new(int64(2)), MaxSnapshots: new(int64(2))})
		e.expectReady("second", v1alpha1.ReasonServing)
		e.expectSnapshot("second", v1alpha1.ReasonStored)
	})
}

func TestWhatIsAlreadyOverALimitStays(t *testing.T) {
	run(t, func(e *env) {
		h := withSnapshot(e, v1alpha1.ClusterSpec{})
		e.credential(v1alpha1.CredentialSpec{TTL: *duration(time.Hour)})
		e.create("gone", v1alpha1.ClusterSpec{})
		remove(e, e.clusters, "gone")
		boots := h.keepers.bootCount()

		h.options.defaults = policies.Defaults{
			v1alpha1.LimitClusters: 0, v1alpha1.LimitSnapshots: 0,
			v1alpha1.LimitCredentials: 0, v1alpha1.LimitDiskMB: 0,
		}
		h.restart()
		kcptest.Advance(time.Minute)
		e.expectReady("dev", v1alpha1.ReasonServing)
		e.expectSnapshot("golden", v1alpha1.ReasonStored)
		e.expectCredential(v1alpha1.ReasonIssued)
		require.Len(e, e.deletedClusters(), 1)
		require.Equal(e, boots, h.keepers.bootCount())
	})
}

func TestDeletedClustersCountAgainstTheDisk(t *testing.T) {
	run(t, func(e *env) {
		e.startHost(options{defaults: policies.Defaults{v1alpha1.LimitDiskMB: 10}})
		e.create("dev", v1alpha1.ClusterSpec{})
		e.create("gone", v1alpha1.ClusterSpec{})
		remove(e, e.clusters, "gone")
		e.create("new", v1alpha1.ClusterSpec{})
		e.expectReady("new", v1alpha1.ReasonLimitReached, "at most 10 MB of disk", "10 are in use", "--purge")

		e.Log("an undelete is not refused")
		e.undelete("back")
		e.expectReady("back", v1alpha1.ReasonServing)
		remove(e, e.clusters, "back")
		e.expectReady("new", v1alpha1.ReasonLimitReached)

		remove(e, kube.DeletedClusters.On(e.workspace), e.deletedClusters()[0].Name)
		e.expectReady("new", v1alpha1.ReasonServing)
	})
}

func TestWaitingClustersDoNotExceedTheDiskTogether(t *testing.T) {
	run(t, func(e *env) {
		e.startHost(options{defaults: policies.Defaults{v1alpha1.LimitDiskMB: 0}})
		for i := range 8 {
			e.create(fmt.Sprint("c", i), v1alpha1.ClusterSpec{Power: v1alpha1.PowerOff})
		}
		e.policy("more", v1alpha1.PolicySpec{MaxDiskMB: new(int64(10))})
		kcptest.Advance(time.Minute)
		admitted := 0
		for i := range 8 {
			if kcptest.Get(e, e.clusters, fmt.Sprint("c", i)).Status.ID != "" {
				admitted++
			}
		}
		require.Equal(e, 2, admitted)
	})
}

func TestAClustersFilesCountAgainstTheDisk(t *testing.T) {
	run(t, func(e *env) {
		h := withSnapshot(e, v1alpha1.ClusterSpec{})
		e.policy("small", v1alpha1.PolicySpec{MaxDiskMB: new(int64(100))})
		image := filepath.Join(h.folder("dev").ImagesDir(), "layer")
		require.NoError(e, os.MkdirAll(filepath.Dir(image), 0o700))
		require.NoError(e, os.WriteFile(image, nil, 0o600))
		require.NoError(e, os.Truncate(image, 100e6))
		kcptest.Advance(time.Minute)

		e.snapshot("dev", "more")
		e.expectSnapshot("more", v1alpha1.ReasonLimitReached, "(maxDiskMB, set by the operator)")
		h.write("dev", "newer")
		e.restore("golden", "")
		e.expect("dev", v1alpha1.ConditionRestored, v1alpha1.ReasonLimitReached, "the cluster's data is as it was")
		require.Equal(e, "newer", h.read("dev"))

		require.NoError(e, os.Remove(image))
		kcptest.Advance(time.Minute)
		e.expectSnapshot("more", v1alpha1.ReasonStored)
		e.expect("dev", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)
	})
}

func TestAnOrphanCountsAgainstTheDisk(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{defaults: policies.Defaults{v1alpha1.LimitDiskMB: 5}})
		e.create("dev", v1alpha1.ClusterSpec{})
		h.stop()
		e.edit("dev", func(c *v1alpha1.Cluster) { c.Finalizers = nil })
		remove(e, e.clusters, "dev")
		h.start()
		e.create("new", v1alpha1.ClusterSpec{})
		e.expectReady("new", v1alpha1.ReasonLimitReached, "maxDiskMB")
	})
}

func TestCredentialsAndJoinTokensShareOneLimit(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{
			defaults: policies.Defaults{v1alpha1.LimitCredentials: 1},
			settings: func(s *scope.Settings) {
				s.Nodes = scope.NodeSettings{
					Address: netip.MustParseAddr("192.0.2.1"), FirstPort: 20000, LastPort: 29999,
				}
			},
		})
		e.create("dev", v1alpha1.ClusterSpec{})
		e.credential(v1alpha1.CredentialSpec{})
		tokens := kube.JoinTokens.On(e.workspace)
		create(e, tokens, &v1alpha1.JoinToken{ObjectMeta: named("node"), Spec: v1alpha1.JoinTokenSpec{
			ClusterName: "dev", SHA256: "digest", TTL: *duration(time.Hour),
		}})
		e.requireCondition(kcptest.Get(e, tokens, "node").Status.Conditions,
			v1alpha1.ConditionReady, v1alpha1.ReasonLimitReached, "at most 1 credential (maxCredentials")
		require.Empty(e, h.record("dev").Nodes.Tokens)

		e.Log("a Credential that has expired makes room")
		kcptest.Advance(time.Minute)
		require.Len(e, h.record("dev").Nodes.Tokens, 1)
		remove(e, e.credentials(), "ci")
		e.credential(v1alpha1.CredentialSpec{})
		e.expectCredential(v1alpha1.ReasonLimitReached)
		require.Empty(e, h.record("dev").CredentialCertificates)

		remove(e, tokens, "node")
		e.expectCredential(v1alpha1.ReasonIssued)
	})
}

func TestAClusterWarnsBeforeItsDatastoreIsFull(t *testing.T) {
	run(t, func(e *env) {
		h := e.startHost(options{})
		e.create("dev", v1alpha1.ClusterSpec{})
		limit := int64(k3s.DatastoreMBFor(2048))
		require.EqualValues(e, limit, h.record("dev").Policy.MaxDatastoreMB)
		e.expect("dev", v1alpha1.ConditionNearLimit, v1alpha1.ReasonBelowLimits)

		h.keepers.set(func() { h.keepers.datastoreBytes = limit * 0.8e6 })
		e.settle()
		e.expect("dev", v1alpha1.ConditionNearLimit, v1alpha1.ReasonAlmostFull, "the operator can raise")
		require.Equal(e, corev1.EventTypeWarning, e.event(v1alpha1.ReasonAlmostFull).Type)
		require.InDelta(e, limit*8/10, e.get("dev").Status.Usage.DatastoreMB, 1)

		e.policy("more", v1alpha1.PolicySpec{MaxDatastoreMB: 1000})
		e.expect("dev", v1alpha1.ConditionNearLimit, v1alpha1.ReasonBelowLimits)
		require.Equal(e, k3s.MemoryMBFor(1000), h.record("dev").Capacity.MemoryMB)
	})
}
