package datastore

import (
	"testing"

	"github.com/mattn/go-sqlite3"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"slipway.dev/slipway/internal/pgtest"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

func TestAServerThatRefusesWritesIsNamedUntilItTakesThem(t *testing.T) {
	t.Parallel()
	pg := pgtest.Start(t)
	source := emptyDatabase(t, pg)
	store := openStore(t, source)
	kv := etcdserverpb.NewKVClient(dial(t, store))
	create := func(key string) error {
		_, err := kv.Txn(t.Context(), txn([]byte(key), 0, putOp([]byte(key))))
		return err
	}
	execute := func(statement string) {
		_, err := store.dialect.DB.ExecContext(t.Context(), statement)
		require.NoError(t, err)
	}

	t.Log("a trigger raises the error of a full disk")
	execute(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
		CREATE TRIGGER refuse BEFORE INSERT ON kine EXECUTE FUNCTION refuse()`)
	require.ErrorContains(t, create("/k/1"), "is full")
	for range 2 {
		require.ErrorIs(t, store.TakeStorageError(), postgres.ErrFull)
	}
	require.Error(t, create("/k/1"))
	execute("DROP TRIGGER refuse ON kine")
	require.NoError(t, create("/k/1"))
	require.ErrorIs(t, store.TakeStorageError(), postgres.ErrFull, "a failure between two calls counts")
	require.NoError(t, store.TakeStorageError())

	t.Log("a database that is made read-only is so for new sessions")
	login, err := state.ClusterDir(source.(postgresSource)).DatabaseLogin()
	require.NoError(t, err)
	name := postgres.Name(login.Cluster)
	pg.Query(t, "ALTER DATABASE "+name+" SET default_transaction_read_only = on")
	pg.Query(t, "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = $1", name)
	for range postgres.KeeperConnections { // each connection that has been ended may fail one request
		err = create("/k/2")
	}
	require.ErrorContains(t, err, "is read-only")
	require.ErrorIs(t, store.TakeStorageError(), postgres.ErrReadOnly)
	_, err = Open(t.Context(), source, false)
	require.ErrorIs(t, err, postgres.ErrReadOnly)
	checkListed := func() error {
		databases, err := postgres.Server(pg.URLFile(t)).ListDatabases(t.Context())
		require.NoError(t, err)
		require.ErrorIs(t, databases.Check(state.NewID()), postgres.ErrMissing)
		return databases.Check(login.Cluster)
	}
	require.ErrorIs(t, checkListed(), postgres.ErrReadOnly)

	pg.Query(t, "ALTER DATABASE "+name+" RESET ALL")
	require.NoError(t, create("/k/2"))
	require.NoError(t, store.TakeStorageError())
	require.NoError(t, checkListed())
}

func TestADiskErrorInAReadIsReported(t *testing.T) {
	var store Store
	store.health.observe(sqlite3.Error{Code: sqlite3.ErrIoErr, ExtendedCode: sqlite3.ErrIoErrRead})
	store.health.observeWrite(nil)
	require.ErrorIs(t, store.TakeStorageError(), ErrDiskFailed)
	require.NoError(t, store.TakeStorageError())
}
