package proxy

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/watchend"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

const (
	// listCapacity is the share of a list that runs alone.
	listCapacity = 1000
	// minListBudget is how many bytes of objects may be listed at once, unless the datastore's quota is higher.
	minListBudget = 150_000_000
	// smallListBytes is the size up to which a list never waits.
	smallListBytes = 1_000_000
	// listTimeout is how long a list waits for its turn, and the longest that a turn lasts.
	listTimeout = time.Minute
)

// storedNames holds the built-in resources that the apiserver stores under another name.
var storedNames = map[string]string{"nodes": "minions", "ingresses": "ingress", "endpoints": "services"}

// limitLists makes large lists take turns. The apiserver needs memory for each list in proportion to its objects, and
// its own flow control exempts the cluster's admins.
func (f *forwarder) limitLists(w http.ResponseWriter, r *http.Request, next http.Handler) {
	share := listShare(r, f.cfg.Lifecycle.Datastore())
	if share == 0 {
		next.ServeHTTP(w, r)
		return
	}

	req := stateOf(r)
	if !f.lists.TryAcquire(share) {
		// A roll or a sleep must not have to wait for the queue, so the request picks its slot again afterwards.
		req.releaseUpstream()
		next = chain{f.waitForSlot}.then(next)
		ctx, cancel := context.WithTimeout(r.Context(), listTimeout)
		defer cancel()
		if f.lists.Acquire(ctx, share) != nil {
			writeError(w, apierrors.NewTooManyRequests(datastore.ErrListsTooFast.Error(), retryAfterSeconds))
			return
		}
	}
	endTurn := sync.OnceFunc(func() { f.lists.Release(share) })
	defer endTurn()
	defer time.AfterFunc(listTimeout, endTurn).Stop() // for a client that does not read its watch
	if watchend.IsWatch(r) {
		req.endInitialEvents = endTurn
		r.Header.Del("Accept-Encoding") // the bookmark could not be found in a compressed stream
	}
	next.ServeHTTP(w, r)
}

// initialEvents is the body of a watch that starts with a list. It calls end at the bookmark that follows the list.
type initialEvents struct {
	io.ReadCloser
	end func()
	// tail is the end of what has been read, which may hold the start of the bookmark's annotation.
	tail []byte
}

func (b *initialEvents) Read(p []byte) (int, error) {
	const annotation = metav1.InitialEventsAnnotationKey
	n, err := b.ReadCloser.Read(p)
	if b.end != nil {
		b.tail = append(b.tail[max(0, len(b.tail)-len(annotation)):], p[:n]...)
		if bytes.Contains(b.tail, []byte(annotation)) {
			b.end()
			b.end, b.tail = nil, nil
		}
	}
	return n, err
}

// listShare returns how much of listCapacity a request takes, which is zero unless it is a large list. A namespace or
// a selector is ignored, because it may match everything.
func listShare(r *http.Request, store datastore.Meter) int64 {
	usage := store.Usage()
	if usage.Quota.Bytes == 0 || (r.Method != http.MethodGet && r.Method != http.MethodDelete) {
		return 0
	}
	info, _ := relay.RequestInfo.NewRequestInfo(r) // the apiserver refuses a request that this cannot parse
	query := r.URL.Query()
	isWatchList := info.Verb == "watch" && query.Get("sendInitialEvents") == "true"
	if (info.Verb != "list" && info.Verb != "deletecollection" && !isWatchList) || info.Name != "" {
		return 0
	}
	amount := cmp.Or(
		store.AmountOf(info.APIGroup+"/"+info.Resource),
		store.AmountOf(cmp.Or(storedNames[info.Resource], info.Resource)),
	)
	limit, _ := strconv.ParseInt(query.Get("limit"), 10, 64)
	// The apiserver ignores the limit of a watch, and of a list at any version.
	if limit > 0 && limit < amount.Objects && !isWatchList && query.Get("resourceVersion") != "0" {
		amount.Bytes = amount.Bytes / amount.Objects * limit
	}
	if amount.Bytes <= smallListBytes {
		return 0
	}
	// A list of a full datastore leaves a third of the capacity to smaller ones.
	budget := max(usage.Quota.Bytes, minListBudget) * 3 / 2
	return min(listCapacity, amount.Bytes*listCapacity/budget+1)
}
