package fleet

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/apistatus"
	"slipway.dev/slipway/pkg/internal/keeperlink"
)

var listed = []string{"nodes", "pods", "persistentvolumeclaims", "persistentvolumes", "storageclasses", "daemonsets", "poddisruptionbudgets", "deployments", "statefulsets"}

// lookAt has the round look at an empty cluster that refuses the list of one resource. It returns how often the keeper was
// told that a look had ended.
func (b bench) lookAt(refused, message string) (told int) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if who, err := keeperlink.DecodeCaller(r.Header.Get(keeperlink.CallerHeader)); assert.NoError(b.t, err) && !who.Partial {
			told++
		}
		if w.Header().Set("Content-Type", "application/json"); path.Base(r.URL.Path) == refused {
			apistatus.Write(w, apierrors.NewServiceUnavailable(message))
		} else if path.Dir(r.URL.Path) == "/api/v1" {
			fmt.Fprint(w, "{}")
		} else {
			fmt.Fprint(w, `{"kind":"List","apiVersion":"v1","items":[]}`)
		}
	}))
	config := &rest.Config{Host: server.URL, Transport: asUser{server.Client().Transport, keeperlink.ScalerUser}}
	b.seen, b.blind = (&link{scaler: coreclient.NewForConfigOrDie(config), objects: dynamic.NewForConfigOrDie(config)}).look(b.t.Context())
	server.Close()
	return told
}

func TestAFailedListIsNeverAnEmptyCluster(t *testing.T) {
	b := newBench(t, 0, 1)
	require.Equal(t, 1, b.lookAt("", ""))
	require.NoError(t, b.blind)
	require.NotNil(t, b.seen)
	for _, broken := range listed {
		require.Equal(t, 1, b.lookAt(broken, "it is broken"), broken)
		require.Nil(t, b.seen, broken)
		require.Contains(t, b.verdict(b.pool).Message, "it is broken", broken)
	}
}

// A pool that is not Ready has its cluster woken.
func TestALookThatSleepCutsShortLeavesAPoolReady(t *testing.T) {
	b := newBench(t, 0, 1)
	b.Keeper.State = keeperlink.Ready // it says so for some seconds more
	b.pool.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue}}
	for _, cut := range listed {
		require.Zero(t, b.lookAt(cut, "the cluster sleeps"), cut)
		require.Nil(t, b.seen, cut)
		require.Zero(t, b.verdict(b.pool), cut)
	}
}
