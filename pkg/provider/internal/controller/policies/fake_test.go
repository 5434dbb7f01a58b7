package policies

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// fakeHost is a host of an installation whose hosts are all Ready.
type fakeHost struct {
	name   string
	shared bool
}

func (h fakeHost) Name() string                  { return h.name }
func (h fakeHost) MultiHost() bool               { return h.shared }
func (fakeHost) LeaseValid() bool                { return true }
func (fakeHost) Phase(string) v1alpha1.HostPhase { return v1alpha1.HostReady }

// fakeKCP stores one Policy, which sets maxClusters and maxAwakeClusters of root:team to 3. Like kcp, it refuses a write
// with an old resourceVersion, and keeps the version if a write changes nothing.
type fakeKCP struct {
	url string
	// beforeWrite may block. If it returns false, the write gets a conflict.
	beforeWrite func() bool

	mu      sync.Mutex
	version int
	status  v1alpha1.PolicyStatus
}

func newFakeKCP(t *testing.T) *fakeKCP {
	k := &fakeKCP{version: 1, beforeWrite: func() bool { return true }}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.Method == http.MethodGet {
			p := k.policy()
			list := map[string]any{"kind": "PolicyList", "metadata": metav1.ListMeta{ResourceVersion: p.ResourceVersion}, "items": []any{p}}
			assert.NoError(t, json.NewEncoder(w).Encode(list))
			return
		}
		var next v1alpha1.Policy
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&next))
		if k.beforeWrite() && k.update(&next) {
			assert.NoError(t, json.NewEncoder(w).Encode(next))
			return
		}
		conflict := apierrors.NewConflict(kube.Policies.Resource.GroupResource(), next.Name, nil).Status()
		conflict.APIVersion, conflict.Kind = "v1", "Status"
		w.WriteHeader(http.StatusConflict)
		assert.NoError(t, json.NewEncoder(w).Encode(conflict))
	}))
	t.Cleanup(server.Close)
	k.url = server.URL
	return k
}

func (k *fakeKCP) policy() *v1alpha1.Policy {
	k.mu.Lock()
	defer k.mu.Unlock()
	return &v1alpha1.Policy{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.SchemeGroupVersion.String(), Kind: "Policy"},
		ObjectMeta: metav1.ObjectMeta{Name: "team", ResourceVersion: strconv.Itoa(k.version)},
		Spec:       v1alpha1.PolicySpec{Workspace: "root:team", MaxClusters: new(int64(3)), MaxAwakeClusters: new(int64(3))},
		Status:     k.status,
	}
}

// update stores next's status and sets its resourceVersion, or returns false for a conflict.
func (k *fakeKCP) update(next *v1alpha1.Policy) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if next.ResourceVersion != strconv.Itoa(k.version) {
		return false
	}
	if !equality.Semantic.DeepEqual(next.Status, k.status) {
		k.status = next.Status
		k.version++
	}
	next.ResourceVersion = strconv.Itoa(k.version)
	return true
}

// controller returns a host's Controller, for which nothing but reservations is counted.
func (k *fakeKCP) controller(t *testing.T, host fakeHost) *Controller {
	kcp, err := kcpwatch.New(&rest.Config{Host: k.url})
	require.NoError(t, err)
	c := NewController(kcp, &hosts.Single{}, state.Dir(t.TempDir()))
	c.hosts = host
	for r := range resources {
		c.Register(r, func() map[string]Holder { return map[string]Holder{} })
	}
	c.paths.known["team"] = &knownPath{proved: "root:team"}
	c.paths.known["other"] = &knownPath{proved: "root:other"}
	require.NoError(t, c.policies.Refresh(t.Context()))
	return c
}

// holdFirstWrite runs start in the background, and returns once its first write is waiting in kcp. Other writes go through.
// finish lets that write through too, and waits for start to return.
func (k *fakeKCP) holdFirstWrite(t *testing.T, start func()) (finish func()) {
	first, released, returned := make(chan struct{}), make(chan struct{}), make(chan struct{})
	var held atomic.Bool
	k.beforeWrite = func() bool {
		if held.CompareAndSwap(false, true) {
			close(first)
			<-released
		}
		return true
	}
	go func() {
		defer close(returned)
		start()
	}()
	finish = sync.OnceFunc(func() {
		close(released)
		<-returned
	})
	t.Cleanup(finish)
	select {
	case <-first:
	case <-returned:
		t.Fatal("nothing was written")
	}
	return finish
}
