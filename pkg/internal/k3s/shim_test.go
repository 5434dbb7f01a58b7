package k3s

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

// refusingAPI answers a GET with 200, and any other request with its status.
type refusingAPI int

func (status refusingAPI) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodGet {
		status = http.StatusOK
	}
	return &http.Response{StatusCode: int(status), Body: http.NoBody}, nil
}

func TestTheShimHidesOnlyARefusedUpdateOfACRD(t *testing.T) {
	for _, test := range []struct {
		method, path string
		status, want int
	}{
		{http.MethodPut, crdsPath + "/a", http.StatusInternalServerError, http.StatusOK},
		{http.MethodPut, crdsPath + "/a", http.StatusForbidden, http.StatusOK},
		{http.MethodPut, crdsPath + "/a", http.StatusConflict, http.StatusConflict},
		{http.MethodPost, crdsPath, http.StatusForbidden, http.StatusForbidden},
		{http.MethodPut, "/api/v1/nodes/a", http.StatusForbidden, http.StatusForbidden},
	} {
		r := httptest.NewRequestWithContext(t.Context(), test.method, test.path, nil)
		resp, err := crdUpdateFallback{refusingAPI(test.status)}.RoundTrip(r)
		require.NoError(t, err)
		require.Equal(t, test.want, resp.StatusCode, test)
	}
}
