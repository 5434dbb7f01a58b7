package keeper

import (
	"bytes"
	"io"
	"math"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// warmupTime is how long after its start a slot may still be filling its caches.
	warmupTime = 2 * time.Minute
	// cacheRetryTimeout is how long one read is repeated for that.
	cacheRetryTimeout = 5 * time.Second
	// cacheNotReady is in the apiserver's answer while it fills its cache of a kind, both in JSON and in protobuf.
	cacheNotReady = "storage is (re)initializing"
	maxStatusSize = 4 << 10
)

// retryWhileCacheFills repeats a read that the apiserver refuses because its cache is still filling, so that no client
// notices a roll or a wake. Any other 429 is overload, which repeating would add to: the client gets it at once, with
// its Retry-After.
func retryWhileCacheFills(transport http.RoundTripper, r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet || r.Body != nil {
		return transport.RoundTrip(r)
	}
	pauses := wait.Backoff{Duration: 50 * time.Millisecond, Factor: 1.5, Cap: time.Second, Steps: math.MaxInt}
	for deadline := time.Now().Add(cacheRetryTimeout); ; {
		resp, err := transport.RoundTrip(r)
		if err != nil || !time.Now().Before(deadline) || !isCacheNotReady(resp) {
			return resp, err
		}
		resp.Body.Close()
		select {
		case <-r.Context().Done():
			return nil, r.Context().Err()
		case <-time.After(pauses.Step()):
		}
	}
}

// isCacheNotReady leaves the whole body to be read.
func isCacheNotReady(resp *http.Response) bool {
	if resp.StatusCode != http.StatusTooManyRequests {
		return false
	}
	start, _ := io.ReadAll(io.LimitReader(resp.Body, maxStatusSize)) // the next read repeats an error
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), resp.Body), resp.Body}
	return bytes.Contains(start, []byte(cacheNotReady))
}
