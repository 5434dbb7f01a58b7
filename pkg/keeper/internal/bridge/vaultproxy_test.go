package bridge

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/secrets/vaultaudit"
	"slipway.dev/slipway/pkg/internal/secrets/vaultquota"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestAClusterDestroysNothingAndIsAudited(t *testing.T) {
	forwarded := make(chan string, 2)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		forwarded <- r.Method + " " + r.URL.Path
		w.WriteHeader(http.StatusNoContent)
	}))
	defer server.Close()
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, dir.Workspaces().Save(&state.Workspace{LogicalCluster: "ws"}))
	proxy := vaultProxy{
		host:    dir,
		queue:   &vaultquota.Queue{},
		quota:   &vaultquota.Enforcer{Dir: dir},
		cluster: &state.Cluster{ID: "id", Owner: state.Owner{LogicalCluster: "ws", Name: "dev"}},
		server:  func() (*vault.Client, error) { return vault.New(state.VaultServer{URL: server.URL}) },
	}
	proxy.cluster.Secrets = state.Secrets{Write: true, Paths: []string{"pushed"}}
	send := func(method, path, body string) int {
		w := httptest.NewRecorder()
		path = "/v1/" + eso.StoreMount + "/" + path
		r := httptest.NewRequestWithContext(t.Context(), method, path, strings.NewReader(body))
		require.NoError(t, proxy.serve(w, r))
		return w.Code
	}

	require.Equal(t, http.StatusNoContent, send(http.MethodDelete, "metadata/pushed", ""))
	require.Equal(t, "PATCH /v1/slipway/ws/metadata/pushed", <-forwarded)
	require.Equal(t, http.StatusForbidden, send(http.MethodPut, "destroy/pushed", `{"versions": [1]}`))
	require.Equal(t, http.StatusForbidden, send(http.MethodPut, "metadata/pushed", `{"max_versions": 1}`))
	require.Equal(t, http.StatusForbidden, send(http.MethodDelete, "data/other", ""))
	proxy.cluster.Secrets.Write = false
	require.Equal(t, http.StatusForbidden, send(http.MethodDelete, "data/pushed", ""))
	require.Empty(t, forwarded)

	entries, err := vaultaudit.Log{Dir: dir, Workspace: "ws"}.Read(t.Context(), vaultaudit.Query{Tail: vaultaudit.All})
	require.NoError(t, err)
	require.Len(t, entries, 5)
	require.Equal(t, vaultaudit.Entry{
		Time: entries[1].Time, Cluster: "dev", ClusterID: "id",
		Operation: vault.OpDestroy, Path: "pushed", Versions: []int{1}, Status: http.StatusForbidden,
	}, entries[1])
}
