package policies

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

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

// conflictingController returns a Controller of one of several hosts, whose kcp refuses the first conflicts writes.
func conflictingController(t *testing.T, conflicts int64) (_ *Controller, writes *atomic.Int64) {
	policy := v1alpha1.Policy{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.SchemeGroupVersion.String(), Kind: "Policy"},
		ObjectMeta: metav1.ObjectMeta{Name: "team", ResourceVersion: "5"},
		Spec:       v1alpha1.PolicySpec{Workspace: "root:team", MaxClusters: new(int64(3))},
	}
	writes = new(atomic.Int64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		var answer any = policy
		switch {
		case r.Method == http.MethodGet:
			answer = map[string]any{"kind": "PolicyList", "metadata": metav1.ListMeta{ResourceVersion: "9"}, "items": []any{policy}}
		case writes.Add(1) <= conflicts:
			status := apierrors.NewConflict(kube.Policies.Resource.GroupResource(), policy.Name, nil).Status()
			status.APIVersion, status.Kind = "v1", "Status"
			w.WriteHeader(http.StatusConflict)
			answer = status
		}
		require.NoError(t, json.NewEncoder(w).Encode(answer))
	}))
	t.Cleanup(server.Close)

	kcp, err := kcpwatch.New(&rest.Config{Host: server.URL})
	require.NoError(t, err)
	dir := state.Dir(t.TempDir())
	c := NewController(kcp, hosts.New(hosts.Config{KCP: kcp, Dir: dir, Self: &state.Host{Name: "a", PeerAddress: "a:1"}}), dir)
	c.Count(Clusters, func() map[string]Holder { return map[string]Holder{} })
	c.paths.known["tenant"] = &knownPath{proved: "root:team"}
	require.NoError(t, c.policies.Refresh(t.Context()))
	return c, writes
}

func TestAReservationIsRetriedAfterAConflict(t *testing.T) {
	c, writes := conflictingController(t, 2)
	done, refusal, err := c.Reserve(t.Context(), Clusters, kcpwatch.Key{LogicalCluster: "tenant", Name: "dev"}, "uid")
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
	_, _, err := c.Reserve(ctx, Clusters, kcpwatch.Key{LogicalCluster: "tenant", Name: "dev"}, "uid")
	require.Less(t, writes.Load(), int64(20))
	require.ErrorIs(t, err, errStale)
	require.Empty(t, c.held(Clusters))
}
