package snapshots

import (
	"bytes"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/snapshotdata"
	"slipway.dev/slipway/pkg/provider/internal/kcptest"
)

func recordIn(workspace string) *state.Snapshot {
	return &state.Snapshot{ID: state.NewID(), Owner: state.Owner{LogicalCluster: workspace}}
}

// hang returns a channel that is closed when the test's function ends, and a group that is waited for after that.
func hang() (resume chan struct{}, hanging *sync.WaitGroup, end func()) {
	resume, hanging = make(chan struct{}), &sync.WaitGroup{}
	return resume, hanging, func() {
		close(resume)
		hanging.Wait()
	}
}

func TestCopiesThatHangInOneWorkspaceHoldUpNoOther(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		resume, hanging, end := hang()
		defer end()
		slowCopy := snapshotdata.CopyFunc(func(io.Writer, *agestream.Key) (state.Contents, error) {
			<-resume
			return state.Contents{LogicalCluster: "busy"}, nil
		})
		for range 20 {
			hanging.Go(func() { assert.NoError(t, e.controller.Data.Write(t.Context(), recordIn("busy"), slowCopy)) })
		}
		e.createCluster()
		e.createSnapshot("one")
		e.requireReady("one", v1alpha1.ReasonStored, "")
	})
}

func TestARecordWhoseWriteHangsHoldsUpNoOther(t *testing.T) {
	runOnTwoHosts(t, func(t *testing.T, e *env, _ *host) {
		resume, hanging, end := hang()
		defer end()
		e.createCluster()
		e.kcp.Intercept(func(r kcptest.Request) error {
			if r.Resource == "configmaps" && bytes.Contains(r.Body, []byte("busy")) {
				<-resume
			}
			return nil
		})
		hanging.Go(func() { assert.NoError(t, e.controller.Data.Records.Add(recordIn("busy"))) })
		settle()
		e.createSnapshot("one")
		e.requireReady("one", v1alpha1.ReasonStored, "")
	})
}

func TestDeletedClustersThatHangInOneWorkspaceHoldUpNoOther(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		resume, _, end := hang()
		defer end()
		e.kcp.Bind("busy")
		e.kcp.Intercept(func(r kcptest.Request) error {
			if r.Workspace == "busy" {
				<-resume
			}
			return nil
		})
		for n := range 51 {
			record := recordIn("busy")
			if n == 50 {
				record = recordIn("team")
			}
			record.ClusterName, record.Spec, record.Stored = "dev", &v1alpha1.ClusterSpec{}, true
			record.Expires = time.Now().Add(time.Hour)
			require.NoError(t, e.controller.Data.Records.Add(record))
			kcptest.Advance(time.Millisecond)
		}
		require.Len(t, names(t, e.deleted), 1)
	})
}

func TestANeighboursSnapshotDoesNotQueueBehindAWorkspace(t *testing.T) {
	run(t, func(t *testing.T, e *env) {
		e.createCluster()
		busy := kube.Snapshots.On(e.kcp.Bind("busy"))
		var patches atomic.Int32
		e.kcp.Intercept(func(r kcptest.Request) error {
			if r.Workspace == "busy" && r.Verb == "patch" {
				patches.Add(1)
				<-r.Context.Done()
			}
			return nil
		})
		for n := range 2 * workers {
			name := fmt.Sprint("s", n)
			kcptest.Create(t, busy, &v1alpha1.Snapshot{
				ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.SnapshotSpec{ClusterName: name},
			})
		}
		e.createSnapshot("one")
		e.requireReady("one", v1alpha1.ReasonStored, "")
		require.Positive(t, patches.Load())
	})
}
