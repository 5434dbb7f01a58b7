//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
	"slipway.dev/slipway/internal/pgtest"
)

func databaseOf(c stack.Cluster) string { return "slipway_" + c.ID() }

func sessions(t *testing.T, server *pgtest.Server, c stack.Cluster) int {
	t.Helper()
	return len(server.Query(t, "SELECT pid FROM pg_stat_activity WHERE usename = $1", databaseOf(c)))
}

// passwordOf returns the one with which a host logs in to a cluster's database.
func passwordOf(t *testing.T, in *stack.Instance, c stack.Cluster) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(in.ClusterDir(c.ID()), "database.json"))
	stack.Must(t, err)
	var file struct{ Data struct{ Password string } }
	stack.Must(t, json.Unmarshal(content, &file))
	return file.Data.Password
}

func logIn(t *testing.T, server *pgtest.Server, role, password, database string) (*pgx.Conn, error) {
	t.Helper()
	return pgx.Connect(t.Context(), fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable", role, password, server.Address, database))
}

func leftOn(t *testing.T, server *pgtest.Server) []string {
	t.Helper()
	return server.Query(t, `SELECT datname FROM pg_database WHERE datname LIKE 'slipway\_%' UNION ALL SELECT rolname FROM pg_roles WHERE rolname LIKE 'slipway\_%'`)
}

func drop(t *testing.T, server *pgtest.Server, c stack.Cluster) {
	t.Helper()
	server.Query(t, "DROP DATABASE "+databaseOf(c)+" WITH (FORCE)")
	server.Query(t, "DROP ROLE "+databaseOf(c))
}

func TestClustersOnPostgres(t *testing.T) {
	t.Parallel()
	server, host := pgtest.Start(t), newOwnHost(t, "root:databases")
	host.install(t, "--allow-bind", "alice-team")
	host.front(t)
	stop := host.provider(t, "--retention=0")
	w := host.workspace(t)
	w.Apply(t, stack.Manifest("dev", "{datastore: Postgres, secrets: {enabled: false}}"))
	stack.Contains(t, w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonNoHost), "--postgres-url-file")
	w.Kubectl("patch", "cluster", "dev", "--type=merge", "-p", `{"spec":{"datastore":"SQLite"}}`).Fails(t, "spec.datastore", "immutable")
	stop()
	server.Stop(t, pgtest.Fast)
	stop = host.provider(t, "--retention=0", "--postgres-url-file", server.URLFile(t), "--datastore=Postgres")
	w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonDatastoreUnavailable)
	server.Restart(t)
	w.Await(t, "condition=Ready", "cluster", "dev")
	c := w.Open(t, "dev")
	require.Equal(t, v1alpha1.DatastorePostgres, c.Status.Datastore)
	require.NoFileExists(t, filepath.Join(host.ClusterDir(c.ID()), "data", "state.db"))
	c.Kubectl("create", "secret", "generic", "db", "--from-literal=password=hunter2").Run(t)
	stack.Contains(t, host.Slipway("doctor").Try(t.Context()).Stdout, "ok    PostgreSQL: version")

	t.Log("a second provider does not take this one's clusters for lost")
	second := newOwnHost(t, host.home) // whose end stops its vault server
	second.Slipway("provider", "--kubeconfig", host.identity.Kubeconfig, "--public-address", host.address, "--host-name=second").Fails(t, "another state folder's provider runs", "--peer-address")

	t.Log("the sandbox has no word of the server, and the server none of the keys")
	password, slot := passwordOf(t, host.Instance, c), host.PID(t, "slot", c.ID())
	for _, name := range []string{"cmdline", "environ"} {
		content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", slot, name)) // only root can read the second
		require.NotContains(t, string(content), server.Address)
		require.NotContains(t, string(content), password)
	}
	own, err := logIn(t, server, databaseOf(c), password, databaseOf(c))
	stack.Must(t, err)
	var files, plain int
	stack.Must(t, own.QueryRow(t.Context(), "SELECT count(*), count(*) FILTER (WHERE content NOT LIKE 'age-encryption.org/v1%') FROM slipway_files").Scan(&files, &plain))
	require.Equal(t, [2]int{4, 0}, [2]int{files, plain})
	stack.Must(t, own.Close(t.Context()))

	t.Log("a roll fails no request, within the role's connections")
	load := stack.StartLoad(t, 16, 100*time.Millisecond, c.Login)
	caughtUp := load.Follow(t)
	w.Kubectl("slipway", "roll", "dev").Run(t)
	require.InDelta(t, 5, sessions(t, server, c), 3)
	load.Stop()
	caughtUp()

	t.Log("a restart of the server, clean or not, loses no acknowledged write")
	writers := startWriters(t, c.Login, "w")
	writers.awaitMore(t, 50)
	server.Restart(t)
	writers.awaitMore(t, 50)
	server.Stop(t, pgtest.Immediate)
	for _, request := range [][]string{{"get", "--raw", "/api/v1/namespaces/default"}, {"create", "configmap", "never"}} {
		require.NotContains(t, c.Kubectl(request...).Fails(t), databaseOf(c))
	}
	w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonDatastoreUnavailable)
	server.Restart(t)
	writers.awaitMore(t, 50)
	writers.stopAndCheck(t)
	w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonServing)

	readOnly := func() {
		t.Helper()
		server.Query(t, "ALTER DATABASE "+databaseOf(c)+" SET default_transaction_read_only = on")
		server.Query(t, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", databaseOf(c))
		stack.Eventually(t, "Ready to name the cause", func() error {
			message := w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonDatastoreUnavailable)
			return stack.Holds(strings.Contains(message, "is read-only"), "it says %q", message)
		})
		server.Query(t, "ALTER DATABASE "+databaseOf(c)+" RESET default_transaction_read_only")
	}
	t.Log("it is not Ready while its database is read-only")
	readOnly()
	w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonServing)

	t.Log("a sleeping cluster has no connection, and is watched over all the same")
	w.Kubectl("slipway", "sleep", "dev").Run(t)
	asleep(t, w, host.Instance, c)
	require.Zero(t, sessions(t, server, c))
	readOnly()
	w.AwaitReason(t, "dev", v1alpha1.ConditionReady, v1alpha1.ReasonAsleep)

	t.Log("a snapshot of either datastore goes into the other")
	w.Kubectl("slipway", "snapshot", "dev", "of-postgres").Run(t)
	lite := w.Create(t, "lite", "--datastore=SQLite", "--from-snapshot=of-postgres", "--secrets=false")
	require.FileExists(t, filepath.Join(host.ClusterDir(lite.ID()), "data", "state.db"))
	lite.Kubectl("create", "configmap", "from-sqlite").Run(t)
	w.Kubectl("slipway", "snapshot", "lite", "of-sqlite").Run(t)
	w.Kubectl("slipway", "delete", "lite").Run(t)
	c.Kubectl("create", "configmap", "later").Run(t)
	_, before := configMaps(t, c.Login)
	w.Kubectl("slipway", "restore", "dev", "of-sqlite").Run(t)
	hasTheSnapshot := func(c stack.Cluster) {
		t.Helper()
		names, _ := configMaps(t, c.Login)
		require.True(t, names.HasAll("from-sqlite", "counter-0") && !names.Has("later"), "it has %v", names)
		require.Equal(t, "hunter2", c.Kubectl("get", "secret", "db", "-o", "go-template={{.data.password|base64decode}}").Run(t))
	}
	hasTheSnapshot(c)
	mustListAgain(t, c, before)
	other := w.Create(t, "other", "--from-snapshot=of-sqlite", "--secrets=false")
	hasTheSnapshot(other)

	t.Log("one cluster's role cannot open another's database")
	_, err = logIn(t, server, databaseOf(c), passwordOf(t, host.Instance, c), databaseOf(other))
	require.ErrorContains(t, err, "permission denied for database")

	t.Log("a lost database is never started empty, and comes back from a snapshot or a backup")
	drop(t, server, other)
	w.AwaitReason(t, "other", v1alpha1.ConditionReady, v1alpha1.ReasonDataMissing)
	w.Kubectl("slipway", "restore", "other", "of-sqlite").Run(t)
	hasTheSnapshot(other)
	w.Vault(t)
	backup, key := filepath.Join(t.TempDir(), "backup"), filepath.Join(host.Dir, "snapshot.key")
	host.Slipway("backup", backup).Run(t)
	c.Kubectl("create", "configmap", "after-the-backup").Run(t)
	stop()
	stack.Must(t, host.Down())
	drop(t, server, other)
	server.Query(t, "CREATE ROLE "+databaseOf(other)+" ADMIN slipway") // as a provider leaves it that is killed while it makes them anew
	server.Query(t, "CREATE DATABASE "+databaseOf(other)+" OWNER "+databaseOf(other))
	host.Dir += "-restored"
	host.Slipway("restore", backup, "--installation-key-file", key).Run(t)
	host.front(t)
	host.provider(t, "--retention=0")
	for login, name := range map[stack.Login]string{c.Login: "after-the-backup", other.Login: "from-sqlite"} {
		stack.Eventually(t, name, func() error { return login.Kubectl("get", "configmap", name).Try(t.Context()).Err() })
	}

	t.Log("deletion drops the database and the role")
	require.Len(t, leftOn(t, server), 4)
	w.Kubectl("slipway", "delete", "dev", "other").Run(t)
	require.Empty(t, leftOn(t, server))
}
