package managed

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"

	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/keeper/internal/managed/managedtest"
)

// watchAsMetadata makes the fake client's watches deliver what a metadata client's would.
func watchAsMetadata(tracker clienttesting.ObjectTracker) clienttesting.WatchReactionFunc {
	return func(action clienttesting.Action) (bool, watch.Interface, error) {
		if action.(clienttesting.WatchActionImpl).ListOptions.SendInitialEvents != nil {
			return true, nil, errors.New("the informer has to fall back to a list")
		}
		events, err := tracker.Watch(action.GetResource(), "")
		return true, watch.Filter(events, func(event watch.Event) (watch.Event, bool) {
			object := meta.AsPartialObjectMetadata(event.Object.(metav1.Object))
			return watch.Event{Type: event.Type, Object: object}, true
		}), err
	}
}

func TestReconcileReportsALastingFailureAndRevertsChanges(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		const edited = `{apiVersion: v1, kind: ServiceAccount, automountServiceAccountToken: true,
  metadata: {name: a, resourceVersion: "%d", finalizers: [f], annotations: {note: x}, labels: {team: x}}}`
		objects, names := managedtest.New(t, nil, fmt.Sprintf(edited, 1))
		var refuse atomic.Bool
		refuse.Store(true)
		objects.PrependReactor("update", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			return refuse.Load(), nil, errors.New("denied by a webhook")
		})
		objects.PrependWatchReactor("*", watchAsMetadata(objects.Tracker()))
		want := kube.ServiceAccounts.Object("", "a", &corev1.ServiceAccount{AutomountServiceAccountToken: new(false)})
		reports := make(chan error, 100)
		start := time.Now()
		go Clients{objects, names}.Reconcile(t.Context(), []kube.Object{want}, func(err error) { reports <- err })

		require.EqualError(t, <-reports, "cannot write the ServiceAccount a: denied by a webhook")
		require.Greater(t, time.Since(start), time.Second, "the first failures are not reported")
		refuse.Store(false)
		require.NoError(t, <-reports)

		// Let the recheck that follows the start of a watch pass, so that only the watch can notice the next edit.
		<-time.After(time.Minute)
		for len(reports) > 0 {
			require.NoError(t, <-reports)
		}
		client := objects.Resource(want.Resource)
		_, err := client.Update(t.Context(), managedtest.Object(t, fmt.Sprintf(edited, 2)), metav1.UpdateOptions{})
		require.NoError(t, err)
		require.NoError(t, <-reports)
		live, err := client.Get(t.Context(), "a", metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, false, live.Object["automountServiceAccountToken"])
		require.Equal(t, map[string]string{"team": "x", kube.ManagedBy: kube.FieldManager}, live.GetLabels())
		require.Equal(t, "x", live.GetAnnotations()["note"])
		require.Equal(t, []string{"f"}, live.GetFinalizers())
		synctest.Wait() // watch.Filter leaks its goroutine if the watch stops with an event undelivered.
	})
}
