package vault

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/state"
)

func TestAClustersPolicy(t *testing.T) {
	p, err := Login{Workspace: "ws", Paths: []string{"app", "team/", "ci/*"}}.policy()
	require.NoError(t, err)
	var data []string
	for name, rule := range p.Path {
		require.Subset(t, []string{"read", "list"}, rule.Capabilities)
		if glob, ok := strings.CutPrefix(name, "slipway/ws/data/"); ok {
			data = append(data, glob)
		}
	}
	require.ElementsMatch(t, []string{"app", "app/*", "team/*", "ci/*"}, data)

	p, err = Login{Workspace: "ws", Write: true}.policy()
	require.NoError(t, err)
	require.ElementsMatch(t, []string{"read", "create", "update", "patch", "delete"},
		p.Path["slipway/ws/data/*"].Capabilities)

	for _, bad := range []string{
		"", "*", "a*", "a/+/b", "{{identity.entity.id}}", `a"`, "/a", "a//b", "a/../b", "a\n",
	} {
		_, err := Login{Workspace: "ws", Paths: []string{bad}}.policy()
		require.Error(t, err, bad)
	}
}

func FuzzAPathStaysInItsEngine(f *testing.F) {
	for _, seed := range []string{
		"data/a", "metadata/", "data/../../other/data/a", "data/./a", "data//a", "../x", "config", "data/a\x00",
		"data/..", "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, subpath string) {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
		if kv, err := Workspace("ws").ParseKV(r, subpath); err == nil {
			const sections = "data|subkeys|metadata|detailed-metadata|delete|undelete|destroy"
			require.Equal(t, strings.TrimSuffix(kv.serverPath, "/"), path.Clean(kv.serverPath))
			require.Regexp(t, "^slipway/ws/("+sections+")(/|$)", kv.serverPath)
		}
	})
}

func TestForwardPassesOnOnlyTheKVRequest(t *testing.T) {
	requests := make(chan *http.Request, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests <- r
		if r.Method == http.MethodPut {
			http.Redirect(w, r, "https://active.invalid", http.StatusTemporaryRedirect)
		}
	}))
	defer server.Close()
	client, err := New(state.VaultServer{URL: server.URL + "/base/"})
	require.NoError(t, err)
	forward := func(method string) (*httptest.ResponseRecorder, error) {
		w := httptest.NewRecorder()
		r := httptest.NewRequestWithContext(t.Context(), method, "/?version=2&help=1", nil)
		r.Header = http.Header{"Authorization": {"Bearer kcp"}, TokenHeader: {"kcp"}, "X-Vault-Namespace": {"other"}}
		return w, client.Forward(w, r, "slipway/ws/data/a?b#%2e", "ours")
	}

	_, err = forward(http.MethodGet)
	require.NoError(t, err)
	got := <-requests
	require.Equal(t, "/base/v1/slipway/ws/data/a%3Fb%23%252e?version=2", got.RequestURI)
	headers, err := json.Marshal(got.Header)
	require.NoError(t, err)
	require.NotRegexp(t, "kcp|other", string(headers))
	require.Equal(t, "ours", got.Header.Get(TokenHeader))

	response, err := forward(http.MethodPut)
	require.ErrorIs(t, err, ErrUnavailable)
	require.Equal(t, http.StatusServiceUnavailable, response.Code)
	require.Empty(t, response.Header().Get("Location"))
}

func TestOnlyALargeBodyIsCalledTooLarge(t *testing.T) {
	client, err := New(state.VaultServer{URL: "http://127.0.0.1:1"})
	require.NoError(t, err)
	for want, body := range map[int]io.Reader{
		http.StatusRequestEntityTooLarge: bytes.NewReader(make([]byte, MaxBodyBytes+1)),
		http.StatusBadRequest:            iotest.ErrReader(io.ErrUnexpectedEOF),
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodPut, "/", body)
		require.NoError(t, client.Forward(w, r, "slipway/ws/data/a", "ours"))
		require.Equal(t, want, w.Code)
	}
}

func TestASecretFileIsOneWord(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	for content, want := range map[string]string{
		"t0ken": "t0ken", "\ufeff t0ken\r\n\r\n": "t0ken", "": "", "token: t0ken": "", "t\x000\x00": "",
	} {
		require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
		got, err := ReadSecretFile(file)
		require.Equal(t, want, got)
		require.Equal(t, want == "", err != nil)
	}
}
