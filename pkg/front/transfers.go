package front

import (
	"net/http"
	"strings"

	"slipway.dev/slipway/apis/v1alpha1"
)

// withTransfers passes the exports and imports of snapshots to the provider, which checks their tickets. It passes all
// other requests to next.
func withTransfers(next, provider http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, v1alpha1.SnapshotURLPrefix) {
			provider.ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(w, r)
	})
}
