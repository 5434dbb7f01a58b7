package k3s

import (
	"bytes"
	"database/sql"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

func TestTheCauseIsTheFirstFatalLine(t *testing.T) {
	const noise = `time="t" level=error msg="Failed to process config"` + "\nE1225 08:00:00.1 7 x.go:1] harmless\n"
	for output, want := range map[string]string{
		`time="t" level=fatal msg="Error: invalid \"x\"\nand more"`: `Error: invalid "x" and more`,
		`time="t" level=fatal msg="issuer \x1b[2J\u202eis bad"`:     "issuer [2J is bad",
		"Error: unknown flag: --nope\nUsage:":                       "unknown flag: --nope",
		"F1225 08:00:00.000001       7 hooks.go:204] hook failed":   "hook failed",
		"panic: boom\n\ngoroutine 1 [running]:\nError: later":       "panic: boom",
		`time="t" level=error msg="Shutdown request received: why"`: "Shutdown request received: why",
		strings.Repeat("x", 100_000):                                "",
	} {
		var recorder errorRecorder
		writeInPieces(recorder.writer(), []byte(noise+output+"\n"), 0)
		require.Equal(t, want, recorder.fatal)
	}
}

func TestACanceledRequestIsNotTheLastError(t *testing.T) {
	var recorder errorRecorder
	for _, text := range []string{
		"the issuer does not answer",
		`"Post-timeout activity" logger="UnhandledError" method="GET"`,
		`"Timeout or abort while handling" logger="UnhandledError"`,
		`"Unhandled Error" err="apiserver was unable to write a JSON response: http: Handler timeout"`,
		`"Unhandled Error" err="apiserver received an error that is not an metav1.Status: context canceled"`,
	} {
		_, _ = recorder.writer().Write([]byte("E1225 08:00:00.1 7 x.go:1] " + text + "\n"))
		require.Equal(t, "the issuer does not answer", recorder.last)
	}
}

func TestLeftoversAreCleared(t *testing.T) {
	for bootstrap, wantCluster := range map[string]bool{"": false, "encrypted keys": true} {
		path := filepath.Join(t.TempDir(), "state.db")
		require.NoError(t, os.WriteFile(path, nil, 0o600))
		store, err := datastore.Open(t.Context(), datastore.File(path), true)
		require.NoError(t, err)
		store.Close()
		db, err := sql.Open("sqlite3", path)
		require.NoError(t, err)
		for key, value := range map[string]string{
			"/bootstrap/abc": bootstrap,
			"/registry/leases/kube-system/kube-scheduler": "l",
			"/registry/leases/kube-system/tenants-own":    "l",
		} {
			const insert = "INSERT INTO kine VALUES (NULL, ?, 1, 0, 0, 0, 0, ?, NULL)"
			_, err := db.ExecContext(t.Context(), insert, key, []byte(value))
			require.NoError(t, err)
		}
		require.NoError(t, db.Close())

		store, err = datastore.Open(t.Context(), datastore.File(path), false)
		require.NoError(t, err)
		holdsCluster, err := PrepareDatastore(t.Context(), store)
		require.NoError(t, err)
		require.Equal(t, wantCluster, holdsCluster)
		leases, _ := store.List(t.Context(), "/registry/leases/")
		require.Equal(t, []datastore.Entry{{Key: systemLeasesPrefix + "tenants-own", Value: []byte("l")}}, leases)
		rows, _ := store.List(t.Context(), bootstrapPrefix)
		require.Equal(t, wantCluster, len(rows) == 1)
		store.Close()
	}
}

func TestTheAuditLogGetsOnlyWholeEvents(t *testing.T) {
	const event = `{"kind":"Event","user":"u"}` + "\n"
	huge := `{"kind":"Event","user":"u","responseObject":"` + strings.Repeat("x", maxAuditEvent) + "\"}\n"
	var audit, rest bytes.Buffer
	w := splitAuditLog(&audit, &rest)
	for piece := range slices.Chunk([]byte(event+"other\n"+huge+event+`{"kind":"Ev`), 20) {
		_, _ = w.Write(piece)
	}
	const truncated = `{"kind":"Event","user":"u","annotations":{"audit.k8s.io/truncated":"true"}}` + "\n"
	require.Equal(t, event+truncated+event, audit.String())
	require.Equal(t, "other\n", rest.String())
}

func TestCheckUpgrade(t *testing.T) {
	for _, to := range []string{"v1.35.2+k3s1", "v1.35.3+k3s1", "v1.36.0+k3s1", "unknown"} {
		require.NoError(t, CheckUpgrade("v1.35.2+k3s1", to), to)
	}
	for to, want := range map[string]string{
		"v1.35.1+k3s1": "set spec.version to v1.35.2+k3s1 or later",
		"v1.37.0+k3s1": "go to v1.36 first",
		"v2.0.0":       "go to v1.36 first",
	} {
		require.ErrorContains(t, CheckUpgrade("v1.35.2+k3s1", to), want)
	}
}

func TestWhatAPatchReleaseIs(t *testing.T) {
	for to, want := range map[string]bool{
		"v1.35.10+k3s1": true, "v1.35.2+k3s10": true,
		"v1.35.2+k3s2": false, "v1.35.2+k3s1": false, "v1.35.1+k3s3": false, "v1.36.3+k3s1": false, "": false,
	} {
		require.Equal(t, want, IsPatch("v1.35.2+k3s2", to), to)
	}
}

func TestOnlyTheSlotsOwnTunnelIsKeptOutOfTheLog(t *testing.T) {
	const (
		noise = `time="x" level=error msg="Remotedialer proxy error; reconnecting..." ` +
			`error="dial tcp 198.18.0.1:1: connect: network is unreachable"` + "\n"
		other = `time="x" level=error msg="Sending HTTP/1.1 502 response: network is unreachable"` + "\n"
	)
	var log strings.Builder
	n, err := tunnelNoiseFilter{&log}.Write([]byte(noise + other + noise))
	require.NoError(t, err)
	require.Equal(t, len(noise+other+noise), n)
	require.Equal(t, other, log.String())
}
