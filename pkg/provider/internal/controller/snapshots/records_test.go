package snapshots

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic/fake"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

func newController(t *testing.T) *Controller {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	c, err := NewController(Config{KCP: &kcpwatch.Watcher{}, Hosts: &hosts.Single{}, Policies: &policies.Controller{}, Dir: dir, Retention: time.Hour})
	require.NoError(t, err)
	t.Cleanup(c.queue.ShutDown)
	t.Cleanup(c.Deleted.queue.ShutDown)
	return c
}

func TestASnapshotThatRecordsNoAccessTakesItsSources(t *testing.T) {
	c, source := newController(t), state.NewID()
	narrow := v1alpha1.Secrets{Paths: []string{"app"}}
	record := &state.Snapshot{ID: state.NewID(), ClusterName: "dev", Contents: state.Contents{Cluster: source}}
	require.NoError(t, c.ledger.add(record))
	require.NoError(t, c.ledger.add(&state.Snapshot{
		ID: state.NewID(), ClusterName: "dev", Contents: state.Contents{Cluster: state.NewID()}, Spec: &v1alpha1.ClusterSpec{},
	}))
	require.Nil(t, c.AccessOf(record), "that is another cluster of the name")

	kept := &state.Snapshot{ID: state.NewID(), ClusterName: "dev", Contents: state.Contents{Cluster: source}, Spec: &v1alpha1.ClusterSpec{Secrets: narrow}}
	require.NoError(t, c.ledger.add(kept))
	require.Equal(t, narrow, c.AccessOf(record).Secrets)

	require.NoError(t, c.BackfillAccess("", source, &v1alpha1.Access{Secrets: narrow}))
	require.NoError(t, c.ledger.remove(kept.ID))
	require.Equal(t, narrow, c.AccessOf(c.ledger.get(record.ID)).Secrets)
}

func TestAnUndoSnapshotExpiresUnlessItsLabelIsRemoved(t *testing.T) {
	undo := map[string]string{v1alpha1.CauseLabel: v1alpha1.CauseRestore}
	for name, want := range map[string]struct {
		labels           map[string]string
		left             time.Duration
		deleted, counted bool
	}{
		"with time left":    {undo, time.Hour, false, false},
		"past its time":     {undo, -time.Second, true, false},
		"without its label": {nil, -time.Second, false, true},
	} {
		t.Run(name, func(t *testing.T) {
			p := &pass{Controller: newController(t), workspace: &kcpwatch.Workspace{Client: fake.NewSimpleDynamicClient(runtime.NewScheme())}}
			object, err := p.client().Create(t.Context(), &v1alpha1.Snapshot{ObjectMeta: metav1.ObjectMeta{Name: "undo", UID: "uid", Labels: want.labels}})
			require.NoError(t, err)
			record := &state.Snapshot{ID: state.NewID(), Owner: state.Owner{UID: "uid"}, DeleteObjectAt: time.Now().Add(want.left)}
			require.NoError(t, p.ledger.add(record))

			_, err = p.expire(t.Context(), &one{object, record})
			require.NoError(t, err)
			_, err = p.client().Get(t.Context(), "undo")
			require.Equal(t, want.deleted, apierrors.IsNotFound(err))
			require.Equal(t, want.counted, len(p.counted()) == 1)
		})
	}
}
