package watchend

import (
	"encoding/binary"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
)

var encodings = map[string]func(kind string) string{
	"application/json": func(kind string) string {
		return `{"type":"` + kind + `","object":{"padding":"BOOKMARK"}}` + "\n"
	},
	"application/vnd.kubernetes.protobuf;stream=watch": func(kind string) string {
		event := "\n\x08" + kind + strings.Repeat("\n", 40)
		return string(binary.BigEndian.AppendUint32(nil, uint32(len(event)))) + event
	},
}

// startWatch returns a function that sends as the server, and one that waits for all that the client has received.
func startWatch(t *testing.T, s *Set, contentType, query string) (send func(string), received func() string) {
	body, server := io.Pipe()
	resp := &http.Response{
		Body:    body,
		Header:  http.Header{"Content-Type": {contentType}},
		Request: httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/?"+query, nil),
	}
	s.Add(resp, true)
	all := make(chan string)
	go func() {
		defer resp.Body.Close()
		content, err := io.ReadAll(resp.Body)
		assert.NoError(t, err)
		all <- string(content)
	}()
	return func(text string) {
		for piece := range slices.Chunk([]byte(text), 3) {
			_, _ = server.Write(piece)
		}
		synctest.Wait()
	}, func() string { return <-all }
}

func TestAWatchEndsBetweenTwoEvents(t *testing.T) {
	for contentType, event := range encodings {
		for cut := 1; cut < len(event("ADDED")); cut++ {
			bubble.Test(t, func(t *testing.T) {
				s := NewSet()
				send, received := startWatch(t, s, contentType, "")
				send(event("ADDED") + event("ADDED")[:cut])
				s.EndAll()
				synctest.Wait()
				send(event("ADDED")[cut:] + event("DELETED"))
				require.Equal(t, event("ADDED")+event("ADDED"), received())
			})
		}
	}
}

func TestAWatchWaitsUntilItCanResumeOnTheNextSlot(t *testing.T) {
	for contentType, event := range encodings {
		for name, c := range map[string]struct {
			query, kind string
			at, ends    time.Duration
		}{
			"no bookmarks":     {"allowWatchBookmarks=false", "", 0, gracePeriod},
			"an event":         {"allowWatchBookmarks=true", "ADDED", 0, gracePeriod},
			"a late event":     {"allowWatchBookmarks=true", "ADDED", 3 * time.Second, 3 * time.Second},
			"a bookmark":       {"allowWatchBookmarks=true", "BOOKMARK", 30 * time.Second, 30 * time.Second},
			"a stale bookmark": {"allowWatchBookmarks=true", "BOOKMARK", 3 * time.Second, MaxWait},
		} {
			bubble.Test(t, func(t *testing.T) {
				s, start := NewSet(), time.Now()
				send, received := startWatch(t, s, contentType, c.query)
				send(event("ADDED"))
				s.HandOver()
				time.Sleep(c.at) // the bubble's clock
				if c.kind != "" {
					send(event(c.kind))
				}
				received()
				require.Equal(t, c.ends, time.Since(start), name)
			})
		}
	}
}
