//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/e2e/internal/stack"
	"slipway.dev/slipway/internal/pgtest"
)

// postgresTest is a host whose clusters are on PostgreSQL by default.
type postgresTest struct {
	server *pgtest.Server
	host   *stack.Standalone
	w      stack.Workspace
	c      stack.Cluster
}

func TestClustersOnPostgres(t *testing.T) {
	parallel(t, 150*time.Second)
	p := &postgresTest{server: pgtest.Start(t), host: stack.StartStandalone(t, shared, "--retention=0")}
	p.createCluster(t)

	t.Run("a second provider does not take over", func(t *testing.T) {
		second := stack.NewStandalone(t, shared)
		provider := second.Slipway("provider", "--kubeconfig", p.host.Identity.Kubeconfig,
			"--public-address", p.host.Address, "--host-name=second")
		provider.Fails(t, "another state folder's provider runs", "--peer-address")
	})
	t.Run("the sandbox knows no server, and the server no key", p.testSecrecy)
	t.Run("a roll fails no request, within the role's connections", func(t *testing.T) {
		load := stack.StartLoad(t, 16, 200*time.Millisecond, p.c.Login)
		finishWatch := load.Watch(t)
		p.w.Plugin("roll", "dev").Run(t)
		assert.InDelta(t, 5, p.sessions(t), 3)
		load.Stop()
		finishWatch()
	})
	t.Run("a restart of the server loses no write", p.testServerRestart)
	t.Run("it is not Ready while its database is read-only, even asleep", func(t *testing.T) {
		p.makeReadOnlyUntilNoticed(t)
		p.w.WaitForReady(t, "dev", v1alpha1.ReasonServing)
		sleepCluster(t, p.w, p.host.Instance, p.c)
		assert.Zero(t, p.sessions(t))
		p.makeReadOnlyUntilNoticed(t)
		p.w.WaitForReady(t, "dev", v1alpha1.ReasonAsleep)
	})
	t.Run("a snapshot of either datastore goes into the other", p.testSnapshotsAcrossDatastores)
	t.Run("a lost database comes back from a snapshot or a backup", p.testLostDatabase)
	t.Run("deletion drops the database and the role", func(t *testing.T) {
		require.NotEmpty(t, databasesAndRoles(t, p.server))
		p.w.Kubectl("delete", "clusters", "--all").Run(t)
		require.Empty(t, databasesAndRoles(t, p.server))
	})
}

// createCluster applies the Cluster before the host has a server, and the cluster starts once the server answers.
func (p *postgresTest) createCluster(t *testing.T) {
	w := p.host.Workspace(t)
	w.Apply(t, stack.ClusterYAML("dev", "{datastore: Postgres, mount: false, secrets: {enabled: false}}"))
	w.WaitForReady(t, "dev", v1alpha1.ReasonNoHost, "--postgres-url-file")
	assertRefused(t, w.TryPatch(t, "dev", `{"datastore":"SQLite"}`), "spec.datastore", "immutable")

	p.server.Stop(t, pgtest.Fast)
	p.host.RestartProvider(t, "--postgres-url-file", p.server.URLFile(t), "--datastore=Postgres")
	w.WaitForReady(t, "dev", v1alpha1.ReasonDatastoreUnavailable)
	p.server.Restart(t)
	w.WaitForReady(t, "dev", v1alpha1.ReasonServing)

	p.w, p.c = w, w.Connect(t, "dev")
	require.Equal(t, v1alpha1.DatastorePostgres, p.c.Status.Datastore)
	require.NoFileExists(t, p.sqliteFile(p.c))
	stack.Contains(t, doctor(t, p.host.Instance), "ok    PostgreSQL: version")
	p.c.Apply(t, secretYAML("db", "password", "hunter2"), objectYAML("ConfigMap", "from-postgres"))
}

func (p *postgresTest) sqliteFile(c stack.Cluster) string {
	return filepath.Join(p.host.ClusterDir(c.ID()), "data", "state.db")
}

func (p *postgresTest) sessions(t *testing.T) int {
	t.Helper()
	return len(p.server.Query(t, "SELECT pid FROM pg_stat_activity WHERE usename = $1", databaseOf(p.c)))
}

// connect logs in to a database with the role of the cluster dev.
func (p *postgresTest) connect(t *testing.T, database string) (*pgx.Conn, error) {
	t.Helper()
	password := databasePassword(t, p.host.Instance, p.c)
	return pgx.Connect(t.Context(), postgresURL(p.server, databaseOf(p.c), password, database))
}

func (p *postgresTest) testSecrecy(t *testing.T) {
	password, slot := databasePassword(t, p.host.Instance, p.c), p.host.PID(t, "slot", p.c.ID())
	for _, name := range []string{"cmdline", "environ"} {
		content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", slot, name)) // only root can read environ
		assert.NotContains(t, string(content), p.server.Address)
		assert.NotContains(t, string(content), password)
	}

	conn, err := p.connect(t, databaseOf(p.c))
	require.NoError(t, err)
	defer conn.Close(t.Context())
	const query = `SELECT count(*), count(*) FILTER (WHERE content NOT LIKE 'age-encryption.org/v1%')
FROM slipway_files`
	var files, unencrypted int
	require.NoError(t, conn.QueryRow(t.Context(), query).Scan(&files, &unencrypted))
	assert.Equal(t, 4, files)
	assert.Zero(t, unencrypted)
}

func (p *postgresTest) testServerRestart(t *testing.T) {
	writers := startWriters(t, p.c.Login, "w")
	writers.waitForMore(t)
	p.server.Restart(t)
	writers.waitForMore(t)

	p.server.Stop(t, pgtest.Immediate)
	for _, args := range [][]string{{"get", "--raw", "/api/v1/namespaces/default"}, {"create", "configmap", "never"}} {
		assert.NotContains(t, p.c.Kubectl(args...).Fails(t), databaseOf(p.c), "a tenant must not learn the role's name")
	}
	p.w.WaitForReady(t, "dev", v1alpha1.ReasonDatastoreUnavailable)
	p.server.Restart(t)
	writers.waitForMore(t)
	writers.stopAndVerify(t)
	p.w.WaitForReady(t, "dev", v1alpha1.ReasonServing)
}

func (p *postgresTest) makeReadOnlyUntilNoticed(t *testing.T) {
	t.Helper()
	database := databaseOf(p.c)
	p.server.Query(t, "ALTER DATABASE "+database+" SET default_transaction_read_only = on")
	p.server.Query(t, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", database)
	p.w.WaitForReady(t, "dev", v1alpha1.ReasonDatastoreUnavailable, "is read-only")
	p.server.Query(t, "ALTER DATABASE "+database+" RESET default_transaction_read_only")
}

func (p *postgresTest) testSnapshotsAcrossDatastores(t *testing.T) {
	w := p.w
	w.Plugin("snapshot", "dev", "of-postgres").Run(t)
	lite := w.CreateMinimal(t, "lite", "--datastore=SQLite", "--from-snapshot=of-postgres")
	require.FileExists(t, p.sqliteFile(lite))
	createConfigMap(t, lite, "from-sqlite")
	w.Plugin("snapshot", "lite", "of-sqlite").Run(t)
	w.Plugin("delete", "lite").Run(t)

	createConfigMap(t, p.c, "later")
	_, revision := listConfigMaps(t, p.c.Login)
	w.Plugin("restore", "dev", "of-sqlite").Run(t)
	names, _ := listConfigMaps(t, p.c.Login)
	require.True(t, names.HasAll("from-postgres", "from-sqlite") && !names.Has("later"), "it has %v", names)
	waitForSecretValue(t, p.c, "db", "password", "hunter2")
	requireRevisionExpired(t, p.c, revision)
}

// testLostDatabase keeps the cluster "other" switched off until the end, which saves two boots.
func (p *postgresTest) testLostDatabase(t *testing.T) {
	w, host := p.w, p.host
	w.Plugin("snapshot", "dev", "source").Run(t)
	other := w.CreateMinimal(t, "other", "--from-snapshot=source", "--power=Off")
	w.WaitForReason(t, "other", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)
	_, err := p.connect(t, databaseOf(other))
	require.ErrorContains(t, err, "permission denied for database")

	t.Log("a lost database is never started empty")
	dropDatabase(t, p.server, other)
	w.Patch(t, "other", `{"power":"Auto"}`)
	w.WaitForReady(t, "other", v1alpha1.ReasonDataMissing)
	w.Patch(t, "other", `{"power":"Off","restore":{"snapshot":"source"}}`)
	w.WaitForReason(t, "other", v1alpha1.ConditionRestored, v1alpha1.ReasonRestored)

	t.Log("a backup fills a lost database, and leaves one that exists as it is")
	w.Vault(t)
	backup, key := filepath.Join(t.TempDir(), "backup"), filepath.Join(host.Dir, "snapshot.key")
	host.Slipway("backup", backup).Run(t)
	createConfigMap(t, p.c, "after-the-backup")
	host.Stop(t)
	dropDatabase(t, p.server, other)
	// A provider that is killed while it creates the database again leaves these behind.
	p.server.Query(t, "CREATE ROLE "+databaseOf(other)+" ADMIN slipway")
	p.server.Query(t, "CREATE DATABASE "+databaseOf(other)+" OWNER "+databaseOf(other))

	host.Dir += "-restored"
	host.Slipway("restore", backup, "--installation-key-file", key).Run(t)
	host.StartFront(t)
	host.StartProvider(t)
	w.Patch(t, "other", `{"power":"Auto"}`)
	waitForConfigMap(t, p.c.Login, "after-the-backup")
	waitForConfigMap(t, other.Login, "from-postgres")
	waitForSecretValue(t, other, "db", "password", "hunter2")
}
