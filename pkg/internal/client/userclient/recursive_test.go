package userclient

import (
	"fmt"
	"net/http"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/kube"
)

// This covers what the kcp of the e2e tests cannot produce: spec.mount, pages, and failures.
func TestListRecursive(t *testing.T) { bubble.Test(t, testListRecursive) }

func testListRecursive(t *testing.T) {
	ready := func(name string) string {
		return fmt.Sprintf(`{"metadata":{"name":%q},"spec":{"cluster":"id-%[1]s"},"status":{"phase":"Ready"}}`, name)
	}
	// A key is a logical cluster, a resource, and the token of a page.
	pages := map[string]struct{ next, items string }{
		"root workspaces ": {"more", ready("a-b") + "," + ready("broken") + "," +
			ready("closed") + "," + ready("hung")},
		"root workspaces more": {"", ready("a") + `,
			{"metadata":{"name":"new"},"spec":{"cluster":"id-mount","mount":{"ref":{"name":"new"}}},
				"status":{"phase":"Ready"}},
			{"metadata":{"name":"old","annotations":{"experimental.tenancy.kcp.io/mount":"{}"}},
				"spec":{"cluster":"id-mount"},"status":{"phase":"Ready"}},
			{"metadata":{"name":"unscheduled"},"status":{"phase":"Scheduling"}},
			{"metadata":{"name":"young"},"spec":{"cluster":"id-broken"},"status":{"phase":"Initializing"}}`},
		"id-a workspaces ":   {"", ready("z")},
		"id-a clusters ":     {"more", `{"metadata":{"name":"two"}}`},
		"id-a clusters more": {"", `{"metadata":{"name":"one"}}`},
		"id-z clusters ":     {"", `{"metadata":{"name":"three"}}`},
	}
	w := newTestWorkspace(t, func(w http.ResponseWriter, r *http.Request) {
		_, in := kube.SplitHost(r.URL.Path)
		page, found := pages[fmt.Sprint(in, " ", path.Base(r.URL.Path), " ", r.FormValue("continue"))]
		switch id := in.String(); {
		case id == "id-mount" || strings.Contains(id, ":"):
			t.Errorf("%s can lead into a mount", r.URL)
		case id == "id-hung":
			<-r.Context().Done()
		case id == "id-broken":
			w.WriteHeader(http.StatusInternalServerError)
		case id == "id-closed":
			w.WriteHeader(http.StatusForbidden)
		case !found:
			w.WriteHeader(http.StatusNotFound)
		default:
			fmt.Fprintf(w, `{"apiVersion":"v1","kind":"ThingList","metadata":{"continue":%q},"items":[%s]}`,
				page.next, page.items)
		}
	})
	results, err := ListRecursive(t.Context(), w, kube.Clusters, "")
	require.NoError(t, err)

	var got []string
	for _, f := range results {
		line := f.Path.String()
		for _, c := range f.Objects {
			line += " " + c.Name
		}
		if f.Forbidden > 0 {
			line += " refused"
		}
		if f.Err != nil {
			line += fmt.Sprint(" failed, named: ", strings.Contains(f.Err.Error(), f.Path.String()))
		}
		got = append(got, line)
	}
	want := []string{
		"root", "root:a one two", "root:a:z three", "root:a-b",
		"root:broken failed, named: true", "root:closed refused", "root:hung failed, named: true", "root:young",
	}
	require.Equal(t, want, got)
}
