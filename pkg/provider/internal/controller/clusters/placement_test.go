package clusters

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

func TestNoClusterIsMadeForAnObjectThatHasGoneSinceTheCachesCopy(t *testing.T) {
	for name, c := range map[string]struct {
		inKCP metav1.ObjectMeta
		want  error
	}{
		"there":    {metav1.ObjectMeta{Name: "dev", UID: "uid"}, nil},
		"deleting": {metav1.ObjectMeta{Name: "dev", UID: "uid", DeletionTimestamp: new(metav1.Now())}, errWaiting},
		"replaced": {metav1.ObjectMeta{Name: "dev", UID: "newer"}, errWaiting},
		"gone":     {metav1.ObjectMeta{Name: "other"}, errWaiting},
	} {
		t.Run(name, func(t *testing.T) {
			p, client := newPass(t)
			p.key.Name, p.record, p.placement = "dev", nil, &v1alpha1.Placement{}
			_, err := kube.Clusters.On(client).Create(t.Context(), &v1alpha1.Cluster{ObjectMeta: c.inKCP})
			require.NoError(t, err)
			made := false
			_, err = p.admit(t.Context(), func() error { made = true; return nil })
			require.ErrorIs(t, err, c.want)
			require.Equal(t, c.want == nil, made)
		})
	}
}

// hostOfSeveral returns a registry whose cache stays empty, over a kcp that has every Placement or none.
func hostOfSeveral(t *testing.T, placed bool) *hosts.Registry {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if placed {
			_ = json.NewEncoder(w).Encode(metav1.TypeMeta{APIVersion: v1alpha1.SchemeGroupVersion.String(), Kind: kube.Placements.Name})
			return
		}
		status := apierrors.NewNotFound(kube.Placements.Resource.GroupResource(), path.Base(r.URL.Path)).Status()
		status.APIVersion, status.Kind = "v1", "Status"
		w.WriteHeader(http.StatusNotFound)
		_ = json.NewEncoder(w).Encode(status)
	}))
	t.Cleanup(server.Close)
	kcp, err := kcpwatch.New(&rest.Config{Host: server.URL})
	require.NoError(t, err)
	return hosts.New(hosts.Config{KCP: kcp, Self: &state.Host{Name: "a", PeerAddress: "127.0.0.1:1"}})
}

func TestAnObjectThatHasBeenPlacedSinceTheCachesCopyKeepsItsFinalizer(t *testing.T) {
	for placed, want := range map[bool]error{true: errWaiting, false: nil} {
		p, client := newPass(t)
		var err error
		p.config.Fleets, err = nodepools.NewController(nodepools.Config{KCP: p.config.KCP, Hosts: &hosts.Registry{}, Policies: p.config.Policies, Keepers: p.config.Keepers})
		require.NoError(t, err)
		p.config.Hosts, p.record = hostOfSeveral(t, placed), nil
		p.workspace.CachedChild = func(string) *kcpwatch.Child { return nil }
		p.object.Finalizers, p.object.DeletionTimestamp = []string{v1alpha1.ClusterFinalizer}, new(metav1.Now())
		clusters := kube.Clusters.On(client)
		_, err = clusters.Create(t.Context(), p.object)
		require.NoError(t, err)

		require.ErrorIs(t, p.finalize(t.Context()), want)
		left, err := clusters.Get(t.Context(), "dev")
		require.NoError(t, err)
		require.Equal(t, placed, len(left.Finalizers) == 1)
	}
}
