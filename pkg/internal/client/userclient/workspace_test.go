package userclient

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
)

// handlerTransport serves requests without a network, so that a test can run on synctest's clock.
type handlerTransport http.HandlerFunc

func (h handlerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	h(w, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return w.Result(), nil
}

// newTestWorkspace returns the workspace root of a fake kcp.
func newTestWorkspace(t *testing.T, kcp handlerTransport) *Workspace {
	t.Helper()
	w, err := NewForConfig(&rest.Config{Host: "http://kcp.invalid/clusters/root", Transport: kcp})
	require.NoError(t, err)
	return w
}

// newFailingWorkspace returns a workspace that answers every request with the same error.
func newFailingWorkspace(t *testing.T, code int, reason metav1.StatusReason) *Workspace {
	t.Helper()
	return newTestWorkspace(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		fmt.Fprintf(w, `{"apiVersion":"v1","kind":"Status","status":"Failure",
			"code":%d,"reason":%q,"message":"kcp's words"}`, code, reason)
	})
}

func TestAnAPIErrorComesWithAdvice(t *testing.T) {
	err := newFailingWorkspace(t, http.StatusForbidden, metav1.StatusReasonForbidden).CheckBound(t.Context(), "")
	require.EqualError(t, err, "workspace root does not exist, or you lack permission in it: kcp's words")

	w := newFailingWorkspace(t, http.StatusConflict, metav1.StatusReasonAlreadyExists)
	_, err = w.Snapshots.Take(t.Context(), &v1alpha1.Cluster{}, "prepared")
	require.EqualError(t, err, "kcp's words: give another name, or none")
}

func TestACommandsWaitsShareOneClock(t *testing.T) {
	var progress strings.Builder
	w := Workspace{startTime: time.Now().Add(-100 * time.Second)}
	w.newProgress(&progress).report("", "a later step")
	require.Regexp(t, `^ *1\d\d\.\ds +a later step`, progress.String())
}
