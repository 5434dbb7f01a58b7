package proxy

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

var largeStore = fakeMeter{
	usage: datastore.Usage{Quota: datastore.Quota{Bytes: 200e6}},
	amounts: map[string]datastore.Amount{
		"configmaps":           {Objects: 100_000, Bytes: 180e6},
		"minions":              {Objects: 300, Bytes: 3e6},
		"example.test/widgets": {Objects: 900, Bytes: 900e6},
		"secrets":              {Objects: 100, Bytes: 1e6},
	},
}

func TestTheShareOfAList(t *testing.T) {
	for _, tc := range []struct {
		method, target string
		want           int64
	}{
		{"GET", configMaps, 601},
		{"DELETE", configMaps, 601},
		{"GET", configMaps + "?limit=500", 0},
		{"GET", configMaps + "?limit=50000", 301},
		{"GET", configMaps + "?limit=500&resourceVersion=0", 601},
		{"GET", configMaps + "?fieldSelector=metadata.name%3Dc", 0},
		{"GET", configMaps + "?watch=true", 0},
		{"GET", configMaps + "?watch=true&sendInitialEvents=true&limit=1", 601},
		{"GET", configMaps + "/c", 0},
		{"POST", configMaps, 0},
		{"GET", "/api/v1/secrets", 0},
		{"GET", "/api/v1/nodes", 11},
		{"GET", "/apis/example.test/v1/widgets", listCapacity},
	} {
		require.Equal(t, tc.want, listShare(newRequest(tc.method, tc.target), largeStore), "%+v", tc)
	}
}

func TestLargeListsTakeTurns(t *testing.T) {
	f := newFixture(t)
	f.lifecycle.store = largeStore
	list := func(ctx context.Context) *http.Request {
		return withCaller(newRequest(http.MethodGet, configMaps), user).WithContext(ctx)
	}
	first, endFirst := context.WithCancel(t.Context())
	defer endFirst()
	waitForFirst := f.startBlocked(f.proxy.AuthProxy, list(first))
	f.api.intercept.Store(new(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))

	second := make(chan int)
	go func() { second <- serve(f.proxy.AuthProxy, list(t.Context())).Code }()
	impatient, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.Equal(t, http.StatusTooManyRequests, serve(f.proxy.AuthProxy, list(impatient)).Code)
	require.Equal(t, http.StatusOK, f.get(user, "/api/v1/secrets").Code)

	endFirst()
	waitForFirst()
	require.Equal(t, http.StatusOK, <-second)
	require.Equal(t, http.StatusOK, f.get(user, configMaps).Code)
}

func TestAWatchGivesUpItsTurnAfterItsInitialEvents(t *testing.T) {
	f := newFixture(t)
	f.lifecycle.store = largeStore
	arrived, sendBookmark := make(chan struct{}), make(chan struct{})
	f.api.intercept.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !r.URL.Query().Has("watch") {
			return
		}
		w.Header().Set("Content-Type", "application/json")
		close(arrived)
		<-sendBookmark
		fmt.Fprintf(w, `{"type":"BOOKMARK","object":{"metadata":{"annotations":{%q:"true"}}}}`+"\n",
			metav1.InitialEventsAnnotationKey)
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})))
	get := func(timeout time.Duration, query string) int {
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		defer cancel()
		r := withCaller(newRequest(http.MethodGet, configMaps+query), user)
		return serve(f.proxy.AuthProxy, r.WithContext(ctx)).Code
	}
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	watching.Go(func() { get(time.Hour, "?watch=true&sendInitialEvents=true") })

	<-arrived
	assert.Equal(t, http.StatusTooManyRequests, get(50*time.Millisecond, ""))
	close(sendBookmark)
	require.Equal(t, http.StatusOK, get(listTimeout/2, ""))
}

func TestTheBookmarkIsFoundAcrossReads(t *testing.T) {
	const stream = "events " + metav1.InitialEventsAnnotationKey + " more events"
	var ends int
	body := io.NopCloser(iotest.OneByteReader(strings.NewReader(stream)))
	read, err := io.ReadAll(&initialEvents{ReadCloser: body, end: func() { ends++ }})
	require.NoError(t, err)
	require.Equal(t, stream, string(read))
	require.Equal(t, 1, ends)
}
