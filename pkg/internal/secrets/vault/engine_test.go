package vault

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/state"
)

// fakeServer answers reads from a table, and records the writes to the workspace ws. In its paths, COPIES stands for
// the folder with the copies of the secret a.
type fakeServer struct {
	reads map[string]string

	mu     sync.Mutex
	writes []string
}

var shortenPath = strings.NewReplacer(
	"/v1/slipway/ws/", "", fmt.Sprintf("/v1/slipway/_deleted/ws/%x", sha256.Sum256([]byte("a"))), "COPIES")

func (f *fakeServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path := strings.TrimSuffix(shortenPath.Replace(r.URL.Path), "/")
	data, found := f.reads[strings.TrimSuffix(path+"?"+r.URL.RawQuery, "?")]
	switch {
	case strings.HasPrefix(path, "/v1/auth/"):
		fmt.Fprint(w, `{"auth": {"client_token": "token", "lease_duration": 60}}`)
	case r.Method != http.MethodGet:
		body, _ := io.ReadAll(r.Body)
		f.mu.Lock()
		defer f.mu.Unlock()
		f.writes = append(f.writes, strings.TrimSpace(fmt.Sprintf("%s %s %s", r.Method, path, body)))
		w.WriteHeader(http.StatusNoContent)
	case found:
		fmt.Fprintf(w, `{"data": %s}`, data)
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}

func newFakeServer(t *testing.T, reads map[string]string) (*fakeServer, *Client) {
	t.Helper()
	fake := &fakeServer{reads: reads}
	server := httptest.NewServer(fake)
	t.Cleanup(server.Close)
	client, err := New(state.VaultServer{URL: server.URL})
	require.NoError(t, err)
	return fake, client
}

// withDeletedVersion has a secret a, whose version 1 has been dropped but still has a copy, whose version 2 is deleted,
// and whose version 3 has been undeleted. It also has a secret b, whose only version is destroyed.
var withDeletedVersion = map[string]string{
	"metadata?list=true": `{"keys": ["a", "b"]}`,
	"metadata/a":         `{"current_version": 3, "versions": {"2": {}, "3": {}}}`,
	"metadata/b":         `{"current_version": 1, "versions": {"1": {"destroyed": true}}}`,
	"data/a?version=3":   `{"data": {"k":"3"}}`,
	"COPIES?list=true":   `{"keys": ["1", "2", "3"]}`,
	"COPIES/1":           `{"created": "2020-01-01T00:00:00Z", "data": "{\"k\":\"1\"}"}`,
	"COPIES/2":           `{"data": "{\"k\":\"2\"}"}`,
	"COPIES/3":           `{"data": "{\"k\":\"3\"}"}`,
}

func TestServeKVMaintainsTheCopies(t *testing.T) {
	for request, want := range map[string][]string{
		"DELETE data/a": {
			`PUT COPIES/3 {"created":"0001-01-01T00:00:00Z","data":"{\"k\":\"3\"}"}`,
			"DELETE COPIES/1", "DELETE data/a",
		},
		"DELETE metadata/a": {"DELETE COPIES/1", "DELETE COPIES/2", "DELETE COPIES/3", "DELETE metadata/a"},

		"PUT data/a {}":                  {"PUT data/a {}", "DELETE COPIES/1"},
		`PUT destroy/a {"versions":[2]}`: {"DELETE COPIES/2", `PUT destroy/a {"versions":[2]}`},
		"PUT undelete/a":                 {`PUT undelete/a {"versions": [3]}`},
	} {
		t.Run(request, func(t *testing.T) {
			fake, client := newFakeServer(t, withDeletedVersion)
			words := append(strings.Fields(request), "")
			r := httptest.NewRequestWithContext(t.Context(), words[0], "/", strings.NewReader(words[2]))
			kv, err := Workspace("ws").ParseKV(r, words[1])
			require.NoError(t, err)
			require.NoError(t, client.ServeKV(httptest.NewRecorder(), r, kv, "token"))
			require.Equal(t, want, fake.writes)
		})
	}
}

func TestServeListFiltersByState(t *testing.T) {
	_, client := newFakeServer(t, withDeletedVersion)
	for deleted, want := range map[bool]string{false: `{"data":{"keys":["a"]}}`, true: `{"data":{"keys":["b"]}}`} {
		w := httptest.NewRecorder()
		r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
		require.NoError(t, client.ServeList(w, r, KVRequest{Workspace: "ws"}, deleted))
		require.JSONEq(t, want, w.Body.String())
	}
}

func TestExportIncludesDeletedVersions(t *testing.T) {
	_, client := newFakeServer(t, withDeletedVersion)
	exported := map[string]Secret{}
	require.NoError(t, client.Engine("ws").Export(t.Context(), func(path string, secret Secret) error {
		exported[path] = secret
		return nil
	}))

	stored, err := json.Marshal(exported["a"])
	require.NoError(t, err)
	require.JSONEq(t, `{"settings": {"max_versions": 0, "cas_required": false, "custom_metadata": null}, "current": 3,
		"versions": {"3": {"k": "3"}}, "deleted": {"2": {"k": "2"}}}`, string(stored))
}

func TestImport(t *testing.T) {
	secret := Secret{
		Current:  4,
		Versions: map[int]json.RawMessage{4: json.RawMessage(`{"k":"4"}`)},
		Deleted:  map[int]json.RawMessage{2: json.RawMessage(`{"k":"2"}`)},
	}
	const (
		marker = `"custom_metadata":{"slipway.dev/importing":"true"}`
		start  = `PUT metadata/a {"max_versions":3,"cas_required":false,` + marker + `}`
	)
	fromVersion3 := []string{
		`PUT data/a {"data":{}}`,
		`PUT data/a {"data":{"k":"4"}}`,
		`PUT destroy/a {"versions":[3]}`,
		`PUT delete/a {"versions":[2]}`,
		`PUT metadata/a {"max_versions":0,"cas_required":false,"custom_metadata":{}}`,
	}

	for name, c := range map[string]struct {
		reads map[string]string
		want  []string
	}{
		"a new secret": {
			want: append([]string{start, `PUT data/a {"data":{}}`, `PUT data/a {"data":{"k":"2"}}`}, fromVersion3...),
		},
		"an interrupted import": {
			reads: map[string]string{"metadata/a": `{"current_version": 2, ` + marker + `}`},
			want:  append([]string{start}, fromVersion3...),
		},
		"an existing secret": {reads: map[string]string{"metadata/a": `{"current_version": 1}`}},
	} {
		t.Run(name, func(t *testing.T) {
			fake, client := newFakeServer(t, c.reads)
			written, err := client.Engine("ws").Import(t.Context(), "a", secret)
			require.NoError(t, err)
			require.Equal(t, c.want != nil, written)
			require.Equal(t, c.want, fake.writes)
		})
	}
}
