package virtual

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/authentication/user"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/front/internal/kcpauth"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/secrets/vaultaudit"
	"slipway.dev/slipway/pkg/internal/state"
)

// verbsInToken gives a caller the verbs that their token lists.
type verbsInToken struct{}

func (verbsInToken) Review(_ context.Context, token string, _ kcpauth.Target) (kcpauth.Access, error) {
	return kcpauth.Access{User: &user.DefaultInfo{Name: token}, Verbs: strings.Split(token, ",")}, nil
}

// vaultFront is a front for the workspace ws, with a fake vault server.
type vaultFront struct {
	t       *testing.T
	handler *Handler
	log     vaultaudit.Log

	mu     sync.Mutex
	tokens int
	// changes are the server's requests other than reads and logins.
	changes []string
}

// newVaultFront takes the data of the server's answers, by path under /v1/slipway/.
func newVaultFront(t *testing.T, data map[string]string) *vaultFront {
	t.Helper()
	f := &vaultFront{t: t}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		defer f.mu.Unlock()
		path := strings.TrimSuffix(strings.TrimPrefix(r.URL.Path, "/v1/slipway/"), "/")
		switch answer, found := data[path]; {
		case strings.HasPrefix(path, "/v1/auth/"):
			f.tokens++
			_, _ = w.Write([]byte(`{"auth": {"client_token": "t"}}`))
		case answer == "forbidden":
			vault.WriteError(w, http.StatusForbidden, "permission denied")
		case r.Method != http.MethodGet:
			f.changes = append(f.changes, r.Method+" "+path)
			w.WriteHeader(http.StatusNoContent)
		case found:
			_, _ = w.Write([]byte(`{"data": ` + answer + `}`))
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	t.Cleanup(server.Close)
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, dir.Workspaces().Save(&state.Workspace{LogicalCluster: "ws"}))
	tokenFile := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(tokenFile, []byte("slipway"), 0o600))
	client, err := vault.New(state.VaultServer{URL: server.URL, TokenFile: tokenFile})
	require.NoError(t, err)
	getClient := func() (*vault.Client, error) { return client, nil }
	f.handler = New(Config{Reviewer: verbsInToken{}, Dir: dir, Vault: getClient})
	f.log = vaultaudit.Log{Dir: dir, Workspace: "ws"}
	return f
}

func (f *vaultFront) send(verbs, method, path, body string) *httptest.ResponseRecorder {
	url := v1alpha1.VaultURLPrefix + "ws/v1/secret/" + path
	r := httptest.NewRequestWithContext(f.t.Context(), method, url, strings.NewReader(body))
	r.Header.Set(vault.TokenHeader, verbs)
	w := httptest.NewRecorder()
	f.handler.ServeHTTP(w, r)
	return w
}

func (f *vaultFront) entries() []vaultaudit.Entry {
	entries, err := f.log.Read(f.t.Context(), vaultaudit.Query{Tail: vaultaudit.All})
	require.NoError(f.t, err)
	return entries
}

// copiesOfA is the server's folder for the deleted versions of the secret a.
const copiesOfA = "_deleted/ws/ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb"

func TestShorteningASecretsHistoryNeedsDestroy(t *testing.T) {
	f := newVaultFront(t, nil)
	put := func(verbs, body string) *httptest.ResponseRecorder {
		return f.send(verbs, http.MethodPut, "metadata/a", body)
	}
	require.Contains(t, put("write", `{"max_versions": 1}`).Body.String(), "the verb destroy")
	require.Equal(t, http.StatusBadRequest, put("write", `max_versions=1`).Code)
	require.Empty(t, f.changes)
	require.Equal(t, http.StatusNoContent, put("write", `{"custom_metadata": {}}`).Code)
	require.Equal(t, http.StatusNoContent, put("write,destroy", `{"max_versions": 1}`).Code)
}

func TestAThrottledRefusalIsNotLogged(t *testing.T) {
	f, refused := newVaultFront(t, nil), 0
	for f.send("write", http.MethodGet, "data/a", "").Code == http.StatusForbidden {
		refused++
	}
	require.NotZero(t, refused)
	require.Len(t, f.entries(), refused)
}

func TestAFilteredListIsOneRequest(t *testing.T) {
	version := func(fields string) string { return `{"current_version": 1, "versions": {"1": {` + fields + `}}}` }
	f := newVaultFront(t, map[string]string{
		"ws/metadata":           `{"keys": ["deleted", "destroyed", "expiring", "old/", "readable"]}`,
		"ws/metadata/deleted":   version(`"deletion_time": "2020-01-01T00:00:00.5Z"`),
		"ws/metadata/destroyed": version(`"destroyed": true`),
		"ws/metadata/expiring":  version(`"deletion_time": "2999-01-01T00:00:00Z"`),
		"ws/metadata/readable":  version(`"deletion_time": ""`),
		"ws/metadata/old":       `{"keys": ["a"]}`,
		"ws/metadata/old/a":     version(`"destroyed": true`),
	})
	list := func(target string) string { return f.send("read", http.MethodGet, target, "").Body.String() }
	require.JSONEq(t, `{"data": {"keys": ["expiring", "readable"]}}`, list("metadata?list=true&deleted=false"))
	require.Equal(t, 1, f.tokens)
	require.Len(t, f.entries(), 1)
	require.JSONEq(t, `{"data": {"keys": ["deleted", "destroyed", "old/"]}}`, list("metadata/?list=true&deleted=true"))
	require.JSONEq(t, `{"data": {"keys": ["a"]}}`, list("metadata/old?list=true&deleted=true"))
	require.JSONEq(t, `{"errors": []}`, list("metadata/old?list=true&deleted=false"))
	require.Equal(t, http.StatusForbidden, f.send("write", http.MethodGet, "metadata?list=true&deleted=true", "").Code)
}

func TestAWriteDropsTheCopyOfAVersionThatItPushesOut(t *testing.T) {
	f := newVaultFront(t, map[string]string{
		"ws/metadata/a": `{"current_version": 11, "versions": {"2": {}, "11": {}}}`,
		copiesOfA:       `{"keys": ["1", "2"]}`,
	})
	require.Equal(t, http.StatusNoContent, f.send("write", http.MethodPut, "data/a", `{"data": {}}`).Code)
	require.Equal(t, []string{"PUT ws/data/a", "DELETE " + copiesOfA + "/1"}, f.changes)
}

// The policies that the first release wrote allow no copies, until the provider has written them again.
func TestNothingIsDeletedWithoutACopy(t *testing.T) {
	f := newVaultFront(t, map[string]string{
		"ws/metadata/a": `{"current_version": 1, "versions": {"1": {}}}`, "ws/data/a": `{"data": {"k": "v"}}`,
		copiesOfA: "forbidden", copiesOfA + "/1": "forbidden",
	})
	require.Equal(t, http.StatusServiceUnavailable, f.send("write", http.MethodDelete, "data/a", "").Code)
	require.Empty(t, f.changes)
	require.Equal(t, http.StatusNoContent, f.send("write", http.MethodPut, "data/a", `{"data": {}}`).Code)
}

func TestTheMountQueryNamesTheEngineToAnyoneWithAVerb(t *testing.T) {
	url := v1alpha1.VaultURLPrefix + "ws" + mountQueryPrefix + "secret/a"
	r, w := httptest.NewRequestWithContext(t.Context(), http.MethodGet, url, nil), httptest.NewRecorder()
	r.Header.Set(vault.TokenHeader, "audit")
	newVaultFront(t, nil).handler.ServeHTTP(w, r)
	require.JSONEq(t, `{"data": {"path": "secret/", "type": "kv", "options": {"version": "2"}}}`, w.Body.String())
}
