package vaultaudit

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
)

func newLog(t *testing.T) Log {
	t.Helper()
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, dir.Workspaces().Save(&state.Workspace{LogicalCluster: "ws"}))
	return Log{Dir: dir, Workspace: "ws"}
}

func request(t *testing.T) *http.Request {
	return httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
}

func record(t *testing.T, log Log, operation vault.Operation, path string) {
	entry := Entry{User: "ann", Operation: operation, Path: path}
	serve := func(w http.ResponseWriter) { w.WriteHeader(http.StatusOK) }
	assert.NoError(t, log.Serve(httptest.NewRecorder(), request(t), entry, serve))
}

func read(t *testing.T, log Log, query Query) []Entry {
	t.Helper()
	entries, err := log.Read(t.Context(), query)
	require.NoError(t, err)
	return entries
}

func TestAnEntryIsWrittenBeforeItsRequestIsServed(t *testing.T) {
	log := newLog(t)
	entry := Entry{User: "ann", Operation: vault.OpDelete, Path: "a:\n"}
	require.NoError(t, log.Serve(httptest.NewRecorder(), request(t), entry, func(w http.ResponseWriter) {
		require.Zero(t, read(t, log, Query{Tail: All})[0].Status)
		record(t, log, vault.OpWrite, "meanwhile")
		w.WriteHeader(http.StatusNoContent)
	}))
	entries := read(t, log, Query{Tail: All})
	require.Len(t, entries, 2)
	entry.Time, entry.Status = entries[0].Time, http.StatusNoContent
	require.Equal(t, entry, entries[0])
	require.Equal(t, http.StatusOK, entries[1].Status)
}

func TestARequestThatCannotBeLoggedIsNotServed(t *testing.T) {
	log, w := newLog(t), httptest.NewRecorder()
	require.NoError(t, os.WriteFile(log.folder(), nil, 0o600))
	serve := func(http.ResponseWriter) { t.Error("the request was served") }
	require.Error(t, log.Serve(w, request(t), Entry{Operation: vault.OpRead}, serve))
	require.Equal(t, http.StatusServiceUnavailable, w.Code)
}

func TestAFloodIsBoundedAndPushesOutNoChange(t *testing.T) {
	log := newLog(t)
	record(t, log, vault.OpDelete, "precious")
	long := strings.Repeat("x", maxFileSize/16)
	for range 50 {
		record(t, log, vault.OpRead, long)
		refused := Entry{User: "ann", Operation: vault.OpDestroy, Path: long}
		require.NoError(t, log.RecordRefusal(t.Context(), refused, http.StatusForbidden))
	}
	files, err := log.readFiles(t.Context())
	require.NoError(t, err)
	require.Len(t, files, 5)
	for _, content := range files {
		require.LessOrEqual(t, len(content), maxFileSize)
	}
	var kept []string
	for _, entry := range read(t, log, Query{Path: "precious", Tail: All}) {
		kept = append(kept, string(entry.Operation)+" "+entry.Stream)
	}
	slices.Sort(kept)
	require.Equal(t, []string{"delete ", "truncate users-reads", "truncate users-refusals"}, slices.Compact(kept))
}

func TestRefusalsPushOutNoRead(t *testing.T) {
	log := newLog(t)
	record(t, log, vault.OpRead, "precious")
	refused := Entry{User: "bob", Operation: vault.OpRead, Path: strings.Repeat("<", maxFileSize/2)}
	for range 5 {
		require.NoError(t, log.RecordRefusal(t.Context(), refused, http.StatusForbidden))
	}
	entries := read(t, log, Query{Tail: All})
	require.True(t, slices.ContainsFunc(entries, func(e Entry) bool { return e.Path == "precious" }))
	info, err := os.Stat(filepath.Join(log.folder(), "users-refusals.log"))
	require.NoError(t, err)
	require.Less(t, info.Size(), int64(maxFileSize))
}

func TestConcurrentWritersAndATornEntryCorruptNoEntry(t *testing.T) {
	log := newLog(t)
	require.NoError(t, log.Dir.Workspaces().EnsureAuditDir("ws"))
	torn := []byte("\n" + `{"time":"20`)
	require.NoError(t, os.WriteFile(filepath.Join(log.folder(), "users-reads.log"), torn, 0o600))
	var writers sync.WaitGroup
	for range 20 {
		writers.Go(func() { record(t, log, vault.OpRead, "a") })
	}
	writers.Wait()
	require.Len(t, read(t, log, Query{Tail: All}), 20)
}

func TestAQuerySelectsAFolderAndTheLastEntries(t *testing.T) {
	log := newLog(t)
	record(t, log, vault.OpRead, "app")
	record(t, log, vault.OpWrite, "app/db")
	record(t, log, vault.OpRead, "apple")
	require.Len(t, read(t, log, Query{Path: "app", Tail: All}), 2)
	require.Equal(t, "app/db", read(t, log, Query{Path: "app", Tail: 1})[0].Path)
	require.Empty(t, read(t, log, Query{}))
}

func TestTheLogIsRemovedWithItsWorkspace(t *testing.T) {
	log := newLog(t)
	record(t, log, vault.OpRead, "a")
	require.NoError(t, log.Dir.Workspaces().Remove("ws"))
	require.ErrorIs(t, log.RecordRefusal(t.Context(), Entry{}, http.StatusForbidden), state.ErrNoVault)
	require.Empty(t, read(t, log, Query{Tail: All}))
	require.NoDirExists(t, log.folder())
}
