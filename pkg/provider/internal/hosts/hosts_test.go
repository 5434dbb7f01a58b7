package hosts

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

func TestALeaseExpiresOnlyWhileItIsObserved(t *testing.T) {
	var w leaseObserver
	now := time.Now()
	// after returns how long a Lease stands at a version until it has run out.
	after := func(version string) (waited time.Duration) {
		for ; !w.observe(now, map[string]string{"a": version})["a"]; now = now.Add(renewInterval) {
			waited += renewInterval
		}
		return waited
	}
	require.Equal(t, leaseDuration, after("1"))
	require.Equal(t, leaseDuration, after("2"), "a renewal starts it anew")
	now = now.Add(time.Hour)
	require.Equal(t, leaseDuration, after("2"), "so does an outage of kcp, or a freeze of this host")
}

func TestClustersSpreadByCapacity(t *testing.T) {
	host := func(name string, awake, most int64) *v1alpha1.Host {
		h := &v1alpha1.Host{Status: v1alpha1.HostStatus{
			Phase: v1alpha1.HostReady, Capacity: v1alpha1.HostCapacity{AwakeClusters: awake, Clusters: most},
			Datastores: []v1alpha1.Datastore{v1alpha1.DatastoreSQLite}, Versions: []string{"v1"},
		}}
		h.Name, h.Labels = name, map[string]string{"zone": name}
		return h
	}
	small, large, bounded := host("small", 10, 0), host("large", 30, 0), host("bounded", 99, 5)
	drained, lost := host("drained", 99, 0), host("lost", 99, 0)
	drained.Spec.Drain, lost.Status.Phase = true, v1alpha1.HostLost
	all := []*v1alpha1.Host{small, large, bounded, drained, lost}
	for n := range 405 {
		need := Requirements{Key: kcpwatch.Key{Name: fmt.Sprint(n)}}
		name, _ := choose(need, slices.Clone(all))
		slices.Reverse(all)
		again, _ := choose(need, slices.Clone(all))
		require.Equal(t, name, again, "every host has to pick the same")
		all[slices.IndexFunc(all, func(h *v1alpha1.Host) bool { return h.Name == name })].Status.Clusters++
	}
	require.InEpsilon(t, 100, small.Status.Clusters, 0.1)
	require.Equal(t, []int64{5, 0, 0}, []int64{bounded.Status.Clusters, drained.Status.Clusters, lost.Status.Clusters})

	for _, h := range all {
		h.Status.Datastores = append(h.Status.Datastores, v1alpha1.DatastorePostgres)
	}
	small.Status.Clusters, small.Status.PostgresError = 0, "refused"
	for datastore, want := range map[v1alpha1.Datastore]string{
		v1alpha1.DatastorePostgres: "large", v1alpha1.DatastoreSQLite: "small",
	} {
		name, _ := choose(Requirements{Datastore: datastore}, slices.Clone(all))
		require.Equal(t, want, name)
	}
	for _, h := range all {
		h.Status.Datastores = h.Status.Datastores[:1]
	}

	lost.Status.Versions = []string{"v2"}
	for cause, need := range map[string]Requirements{
		"zone=lost":           {Selector: labels.Set{"zone": "lost"}},
		"zone=small":          {Selector: labels.Set{"zone": "small"}, Exclude: "small"},
		"--max-clusters":      {Selector: labels.Set{"zone": "bounded"}},
		"--postgres-url-file": {Datastore: v1alpha1.DatastorePostgres},
		"k3s v2":              {Version: "v2"},
	} {
		name, err := choose(need, slices.Clone(all))
		require.Empty(t, name)
		require.ErrorContains(t, err, cause)
	}
}

func TestASingleHostAndSeveralDoNotMix(t *testing.T) {
	other := func(address string) []*v1alpha1.Host {
		h := &v1alpha1.Host{Status: v1alpha1.HostStatus{Phase: v1alpha1.HostReady, PeerAddress: address}}
		h.Name = "a"
		return []*v1alpha1.Host{h}
	}
	require.ErrorContains(t, checkCompatible(&state.Host{Name: "b"}, other("a:1")), "give --peer-address")
	require.ErrorContains(t, checkCompatible(&state.Host{Name: "b", PeerAddress: "b:1"}, other("")), "runs alone")
	require.ErrorContains(
		t,
		checkCompatible(&state.Host{Name: "b", PeerAddress: "a:1"}, other("a:1")),
		"has the address",
	)
	require.NoError(t, checkCompatible(&state.Host{Name: "a", PeerAddress: "a:1"}, other("")))
	require.NoError(t, checkCompatible(&state.Host{Name: "b", PeerAddress: "b:1"}, other("a:1")))
}
