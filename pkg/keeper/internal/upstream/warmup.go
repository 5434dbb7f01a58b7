package upstream

import (
	"bytes"
	"io"
	"math"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// warmupPeriod is how long after its start a slot may still be filling its watch caches.
	warmupPeriod = 2 * time.Minute
	// cacheRetryTimeout is how long one read is retried while a cache fills.
	cacheRetryTimeout = 5 * time.Second
	// cacheNotReady is in the apiserver's response while it fills a cache, both in JSON and in protobuf.
	cacheNotReady = "storage is (re)initializing"
	maxStatusSize = 4 << 10
)

// roundTripWithWarmup retries a read that a new apiserver refuses because its cache is still filling, so that no
// client notices a roll or a wake. Any other 429 means overload, which retries would add to: the client gets it at
// once, with its Retry-After.
func (u *Upstream) roundTripWithWarmup(transport http.RoundTripper, r *http.Request) (*http.Response, error) {
	if time.Since(u.createdAt) >= warmupPeriod || r.Method != http.MethodGet || r.Body != nil {
		return transport.RoundTrip(r)
	}
	backoff := wait.Backoff{Duration: 50 * time.Millisecond, Factor: 1.5, Cap: time.Second, Steps: math.MaxInt}
	deadline := time.Now().Add(cacheRetryTimeout)
	for {
		resp, err := transport.RoundTrip(r)
		if err != nil || !time.Now().Before(deadline) || !isCacheNotReady(resp) {
			return resp, err
		}
		resp.Body.Close()
		select {
		case <-r.Context().Done():
			return nil, r.Context().Err()
		case <-time.After(backoff.Step()):
		}
	}
}

// isCacheNotReady peeks at the body of a 429. The caller can still read the whole body afterwards.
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
