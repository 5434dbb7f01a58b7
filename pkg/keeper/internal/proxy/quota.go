package proxy

import (
	"bytes"
	"io"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

const (
	// maxStatusBytes is how much of an error is searched for the datastore's refusal.
	maxStatusBytes = 4 << 10
	// retryAfterSeconds is for a client that has been refused because too many large requests are waiting.
	retryAfterSeconds = 5
)

// A create in these groups is a question, and is not stored.
var reviewGroups = []string{"authentication.k8s.io", "authorization.k8s.io"}

// refuseCreatesWhenFull refuses a new object while the datastore is full. The datastore enforces its quota by itself,
// but it cannot tell a client from k3s. This keeps clients out of k3s's reserve, and spares the apiserver the work.
func (f *forwarder) refuseCreatesWhenFull(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if r.Method == http.MethodPost && !stateOf(r).caller.IsProvider {
		if usage := f.cfg.Lifecycle.Datastore().Usage(); usage.Full() && createsObject(r) {
			writeError(w, forbidden("%s", usage.Refusal()))
			return
		}
	}
	next.ServeHTTP(w, r)
}

func createsObject(r *http.Request) bool {
	info, _ := relay.RequestInfo.NewRequestInfo(r) // the apiserver refuses a request that this cannot parse
	return info.IsResourceRequest && info.Subresource == "" && !slices.Contains(reviewGroups, info.APIGroup)
}

// translateRefusal returns the proper error for a request that the datastore has refused, which the apiserver reports
// as an internal error. The text is the same in JSON and in protobuf.
func (f *forwarder) translateRefusal(resp *http.Response) error {
	if resp.StatusCode != http.StatusInternalServerError {
		return nil
	}
	start, _ := io.ReadAll(io.LimitReader(resp.Body, maxStatusBytes)) // the next read repeats an error
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), resp.Body), resp.Body}

	if bytes.Contains(start, []byte(datastore.ErrFull.Error())) {
		return forbidden("%s", f.cfg.Lifecycle.Datastore().Usage().Refusal())
	}
	for _, tooFast := range []error{datastore.ErrWritesTooFast, datastore.ErrListsTooFast} {
		if bytes.Contains(start, []byte(tooFast.Error())) {
			return apierrors.NewTooManyRequests(tooFast.Error(), retryAfterSeconds)
		}
	}
	return nil
}
