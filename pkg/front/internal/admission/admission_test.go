package admission

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"

	"slipway.dev/slipway/pkg/internal/protocol/ownership"
	"slipway.dev/slipway/pkg/internal/protocol/providerlink"
	"slipway.dev/slipway/pkg/internal/state"
)

func post(t *testing.T, path, body string) *httptest.ResponseRecorder {
	return postWith(t, "secret", path, body)
}

func postWith(t *testing.T, secret, path, body string) *httptest.ResponseRecorder {
	path = ownership.PathPrefix + secret + path
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	w := httptest.NewRecorder()
	r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, path, strings.NewReader(body))
	token := func() (string, error) { return "secret", nil }
	Wrap(http.NotFoundHandler(), providerlink.NewProxy(dir), token).ServeHTTP(w, r)
	return w
}

func TestWhoAnnsRequestRecords(t *testing.T) {
	const (
		byBob = `{"metadata": {"annotations": {"slipway.dev/created-by": "bob", "other": "kept"}}}`
		bare  = `{"metadata": {}}`
	)
	for name, test := range map[string]struct{ operation, old, object, want string }{
		"a new object":          {"CREATE", "null", bare, `{"slipway.dev/created-by": "ann"}`},
		"a forged creator":      {"CREATE", "null", byBob, `{"slipway.dev/created-by": "ann", "other": "kept"}`},
		"a removal":             {"UPDATE", byBob, bare, `{"slipway.dev/created-by": "bob"}`},
		"an object of nobody's": {"UPDATE", bare, byBob, `{"other": "kept"}`},
	} {
		t.Run(name, func(t *testing.T) {
			w := post(t, ownership.CreatorPath, fmt.Sprintf(`{"request": {"uid": "1", "operation": %q,
				"userInfo": {"username": "ann"}, "object": %s, "oldObject": %s}}`,
				test.operation, test.object, test.old))
			var review admissionv1.AdmissionReview
			require.NoError(t, json.Unmarshal(w.Body.Bytes(), &review))
			require.EqualValues(t, "1", review.Response.UID)
			require.JSONEq(t, `[{"op": "add", "path": "/metadata/annotations", "value": `+test.want+`}]`,
				string(review.Response.Patch))
		})
	}
}

func TestOnlyKCPReachesTheProvider(t *testing.T) {
	for _, secret := range []string{"", "wrong", "secret/"} {
		require.Equal(t, http.StatusNotFound, postWith(t, secret, ownership.DevelopersPath, "{}").Code)
	}
	require.Contains(t, post(t, ownership.DevelopersPath, "{}").Body.String(), "provider did not answer")
}

func TestWhatIsRefused(t *testing.T) {
	require.Contains(t, post(t, ownership.WrongCreatorPath, `{"request": {}}`).Body.String(), `"allowed":false`)
	for _, body := range []string{"", "{}", strings.Repeat(" ", 8<<20) + `{"request": {}}`} {
		require.Equal(t, http.StatusBadRequest, post(t, ownership.CreatorPath, body).Code)
	}
}
