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

// refusing returns a workspace that gives every request the same refusal.
func refusing(t *testing.T, code int, reason metav1.StatusReason) *Workspace {
	t.Helper()
	kcp := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		fmt.Fprintf(w, `{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"reason":%q,"message":"kcp's words"}`, code, reason)
	}))
	t.Cleanup(kcp.Close)
	w, err := Enter(&rest.Config{Host: kcp.URL + "/clusters/root:tema"})
	require.NoError(t, err)
	return w
}

func TestARefusalSaysWhatToLookAt(t *testing.T) {
	err := refusing(t, http.StatusForbidden, metav1.StatusReasonForbidden).CheckBound(t.Context(), "")
	require.EqualError(t, err, "workspace root:tema does not exist, or you lack a right in it: kcp's words")
	_, err = refusing(t, http.StatusConflict, metav1.StatusReasonAlreadyExists).NewSnapshot(t.Context(), &v1alpha1.Cluster{}, "prepared")
	require.EqualError(t, err, "kcp's words: give another name, or none")
}

func TestACommandsWaitsShareOneClock(t *testing.T) {
	var progress strings.Builder
	w := Workspace{entered: time.Now().Add(-100 * time.Second)}
	w.newSteps(&progress).say("a later step")
	require.Regexp(t, `^ *1\d\d\.\ds +a later step`, progress.String())
}
