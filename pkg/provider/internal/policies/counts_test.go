package policies

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

var (
	loneHost   = &state.Host{Name: "a"}
	sharedHost = &state.Host{Name: "a", PeerAddress: "a:1"}

	inTeam    = kcpwatch.Key{LogicalCluster: "team", Name: "dev"}
	elsewhere = kcpwatch.Key{LogicalCluster: "other", Name: "dev"}
)

// newTestController returns a Controller with one Policy, which allows root:team three clusters, and three awake ones.
// Its kcp calls accept for each write, and answers with a conflict if that returns false.
func newTestController(t *testing.T, host *state.Host, accept func(*http.Request) bool) *Controller {
	policy := v1alpha1.Policy{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.SchemeGroupVersion.String(), Kind: "Policy"},
		ObjectMeta: metav1.ObjectMeta{Name: "team", ResourceVersion: "5"},
		Spec:       v1alpha1.PolicySpec{Workspace: "root:team", MaxClusters: new(int64(3)), MaxAwakeClusters: new(int64(3))},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		var answer any = policy
		switch {
		case r.Method == http.MethodGet:
			answer = map[string]any{"kind": "PolicyList", "metadata": metav1.ListMeta{ResourceVersion: "9"}, "items": []any{policy}}
		case !accept(r):
			status := apierrors.NewConflict(kube.Policies.Resource.GroupResource(), policy.Name, nil).Status()
			status.APIVersion, status.Kind = "v1", "Status"
			w.WriteHeader(http.StatusConflict)
			answer = status
		}
		assert.NoError(t, json.NewEncoder(w).Encode(answer))
	}))
	t.Cleanup(server.Close)

	kcp, err := kcpwatch.New(&rest.Config{Host: server.URL})
	require.NoError(t, err)
	dir := state.Dir(t.TempDir())
	c := NewController(kcp, hosts.New(hosts.Config{KCP: kcp, Dir: dir, Self: host}), dir)
	for r := range resources {
		c.Count(r, func() map[string]Holder { return map[string]Holder{} })
	}
	c.paths.known["team"] = &knownPath{proved: "root:team"}
	c.paths.known["other"] = &knownPath{proved: "root:other"}
	require.NoError(t, c.policies.Refresh(t.Context()))
	return c
}

// conflictingController returns a Controller of one of several hosts, whose kcp refuses the first conflicts writes.
func conflictingController(t *testing.T, conflicts int64) (_ *Controller, writes *atomic.Int64) {
	writes = new(atomic.Int64)
	return newTestController(t, sharedHost, func(*http.Request) bool { return writes.Add(1) > conflicts }), writes
}

// hangingController returns a Controller whose kcp has not answered the write that start makes, and a context that ends if
// that write is given up.
func hangingController(t *testing.T, host *state.Host, start func(*Controller)) (_ *Controller, write context.Context) {
	writes := make(chan context.Context, 1)
	c := newTestController(t, host, func(r *http.Request) bool {
		_, _ = io.Copy(io.Discard, r.Body) // only then does the server notice that the client has gone
		select {
		case writes <- r.Context():
		default:
		}
		<-r.Context().Done()
		return true
	})
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { start(c) })
	return c, <-writes
}

func TestAReservationIsRetriedAfterAConflict(t *testing.T) {
	c, writes := conflictingController(t, 2)
	done, refusal, err := c.Reserve(t.Context(), Clusters, inTeam, "uid")
	require.NoError(t, err)
	require.Empty(t, refusal)
	require.EqualValues(t, 3, writes.Load())
	require.Contains(t, c.held(Clusters), "uid")
	done()
	require.Empty(t, c.held(Clusters))
}

func TestEndlessConflictsDoNotFloodKCP(t *testing.T) {
	c, writes := conflictingController(t, 1<<60)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	_, _, err := c.Reserve(ctx, Clusters, inTeam, "uid")
	require.Less(t, writes.Load(), int64(20))
	require.ErrorIs(t, err, errStale)
	require.Empty(t, c.held(Clusters))
}

func TestASlowKCPDoesNotDelayALoneHost(t *testing.T) {
	c, write := hangingController(t, loneHost, func(c *Controller) { c.recount(t.Context()) })
	start := time.Now()
	_, refusal, err := c.Reserve(t.Context(), Awake, inTeam, "uid")
	require.NoError(t, err)
	require.Empty(t, refusal)
	require.Less(t, time.Since(start), writeTimeout/2)
	require.NoError(t, write.Err())
}

func TestASlowWriteDelaysOnlyTheWorkspacesOfItsPolicy(t *testing.T) {
	c, write := hangingController(t, sharedHost, func(c *Controller) { _, _, _ = c.Reserve(t.Context(), Clusters, inTeam, "first") })
	start := time.Now()
	_, refusal, err := c.Reserve(t.Context(), Clusters, elsewhere, "second")
	require.NoError(t, err)
	require.Empty(t, refusal)

	// Under the same Policy, a caller waits no longer than it allows. A wake then goes ahead, and a new cluster does not.
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, refusal, err = c.Reserve(ended, Awake, inTeam, "wake")
	require.NoError(t, err)
	require.Empty(t, refusal)
	require.Contains(t, c.held(Awake), "wake")
	_, _, err = c.Reserve(ended, Clusters, inTeam, "third")
	require.ErrorIs(t, err, context.Canceled)
	require.NotContains(t, c.held(Clusters), "third")

	require.Less(t, time.Since(start), writeTimeout/2)
	require.NoError(t, write.Err())
}

func TestConcurrentReservationsStayWithinTheLimit(t *testing.T) {
	for name, host := range map[string]*state.Host{"one host": loneHost, "several hosts": sharedHost} {
		t.Run(name, func(t *testing.T) {
			c := newTestController(t, host, func(*http.Request) bool { return true })
			var running sync.WaitGroup
			for i := range 20 {
				running.Go(func() {
					_, _, err := c.Reserve(t.Context(), Clusters, inTeam, strconv.Itoa(i))
					assert.NoError(t, err)
				})
			}
			running.Wait()
			require.Len(t, c.held(Clusters), 3)
		})
	}
}
