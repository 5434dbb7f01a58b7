package vault

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParseKV(t *testing.T) {
	for _, c := range []struct {
		request, body string
		operation     Operation
		versions      []int
		wantErr       bool
	}{
		{request: "GET data/a?version=2", operation: OpRead, versions: []int{2}},
		{request: "GET data/a?scan=true&version=2", operation: OpRead, versions: []int{2}},
		{request: "GET subkeys/a?scan=true", operation: OpReadMetadata},
		{request: "PUT metadata/a", body: `{"custom_metadata": {"max_versions": "1"}}`, operation: OpWriteMetadata},
		{request: "PUT metadata/a", body: `{"max_versions": 1}`, operation: OpWriteRetention},
		{request: "PATCH metadata/a", body: `{"max_versions": null}`, operation: OpWriteRetention},
		{request: "POST metadata/a", body: `{"delete_version_after": "1s"}`, operation: OpWriteRetention},
		{request: "POST metadata/a", body: `max_versions=1`, operation: OpWriteMetadata, wantErr: true},
		{request: "GET metadata/a?list=true", operation: OpList},
		{request: "LIST metadata/a", operation: OpList},
		{request: "GET subkeys/a", operation: OpReadMetadata},
		{request: "PUT data/a", body: `{"versions": [7], "data": {}}`, operation: OpWrite},
		{request: "PATCH metadata/a", operation: OpWriteMetadata},
		{request: "DELETE data/a", operation: OpDelete},
		{request: "PUT delete/a", body: `{"versions": ["1", 2]}`, operation: OpDelete, versions: []int{1, 2}},
		{request: "PUT undelete/a", body: `{"versions": null}`, operation: OpUndelete},
		{request: "DELETE metadata/a", operation: OpDestroy},
		{request: "POST destroy/a", body: `{"versions": "1,2"}`, operation: OpDestroy, versions: []int{1, 2}},
		{request: "POST destroy/a", body: `{}`, operation: OpDestroy, wantErr: true},
		{request: "POST destroy/a", body: `versions=1`, operation: OpDestroy, wantErr: true},
		{request: "POST delete/a", body: `{"versions": ["hunter2"]}`, operation: OpDelete, wantErr: true},
	} {
		method, target, _ := strings.Cut(c.request, " ")
		r := httptest.NewRequestWithContext(t.Context(), method, "/"+target, strings.NewReader(c.body))
		kv, err := Workspace("ws").ParseKV(r, r.URL.Path[1:])
		require.Equal(t, c.wantErr, err != nil, c)
		require.Equal(t, c.operation, kv.Operation, c)
		require.Equal(t, c.versions, kv.Versions, c)
		require.Equal(t, "a", kv.Path, c)
		body, err := io.ReadAll(r.Body)
		require.NoError(t, err)
		require.Equal(t, c.body, string(body), c)
	}
}

func TestAFolderCannotBeDeleted(t *testing.T) {
	for _, subpath := range []string{"data", "data/", "metadata/app/"} {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodDelete, "/", nil)
		_, err := Workspace("ws").ParseKV(r, subpath)
		require.ErrorContains(t, err, "name one secret", subpath)
	}
}

func TestAClusterCannotDestroy(t *testing.T) {
	p, err := Login{Workspace: "ws", Write: true}.policy()
	require.NoError(t, err)
	require.NotContains(t, p.Path, "slipway/ws/destroy/*")
	require.NotContains(t, p.Path["slipway/ws/metadata/*"].Capabilities, "delete")
}
