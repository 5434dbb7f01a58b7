package postgres

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/internal/pgtest"
	"slipway.dev/slipway/pkg/internal/files/atomicfile"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
)

func TestTheFileOfTheURL(t *testing.T) {
	read := func(content string) (host string, err error) {
		path := filepath.Join(t.TempDir(), "url")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		config, err := Server(path).config()
		if err != nil {
			return "", err
		}
		require.Equal(t, "s3cret/", config.Password)
		return config.Host, nil
	}
	host, err := read("\ufeff# the server\r\n\r\n  postgresql://me:s3cret%2F@db.example.test?sslmode=require \r\n")
	require.NoError(t, err)
	require.Equal(t, "db.example.test", host)
	for content, cause := range map[string]string{
		"":                                           "one URL",
		"host=localhost password=s3cret":             "one URL",
		"postgres://me:s3cret/@localhost":            "percent-encoded",
		"postgres://me:1#s3cret@localhost":           "percent-encoded",
		"postgres://me:s3cret@db.example.test":       "sslmode=verify-full",
		"postgres://me:s3cret@localhost?sslmode=yes": "sslmode is invalid",
		"postgres://me:s3cret@localhost\npostgres://me@localhost": "one URL",
	} {
		_, err := read(content)
		require.ErrorContains(t, err, cause, content)
		require.NotContains(t, err.Error(), "s3cret")
	}
}

// newHost returns a cluster's folder on a host that has a server and a key.
func newHost(t *testing.T, server Server, id state.ID, key []byte) state.ClusterDir {
	host, err := state.Open(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, state.Write(host.PostgresSettingsFile(), &state.PostgresSettings{URLFile: string(server)}))
	require.NoError(t, atomicfile.Write(host.Snapshots().KeyFile(state.SnapshotSettings{}), key))
	require.NoError(t, host.Create(&state.Cluster{ID: id, Datastore: v1alpha1.DatastorePostgres}, &state.Keys{}))
	return host.Cluster(id)
}

func TestOneHostAtATimeHasADatabase(t *testing.T) {
	ctx := t.Context()
	pg := pgtest.Start(t)
	id := state.NewID()
	server := Server(pg.URLFile(t))
	key, err := agestream.NewKey()
	require.NoError(t, err)
	first, second := newHost(t, server, id, key), newHost(t, server, id, key)
	fence := func(dir state.ClusterDir, epoch int64) *Database {
		login, err := server.Fence(ctx, id, epoch)
		require.NoError(t, err)
		require.NoError(t, dir.SaveDatabaseLogin(login))
		return &Database{server, login, dir}
	}
	_, err = server.Fence(ctx, id, 1)
	require.ErrorIs(t, err, ErrMissing)
	for range 2 {
		require.NoError(t, server.Create(ctx, id))
	}
	old := fence(first, 1)
	require.ErrorIs(t, server.Pull(ctx, second, old.login), ErrMissing)
	require.NoError(t, first.SaveServed(state.Served{Version: "v1"}))
	require.NoError(t, Push(ctx, first, slices.Concat(state.ProviderFiles, state.KeeperFiles)))
	session, err := old.Connect(ctx)
	require.NoError(t, err)
	lease := NewFencingLease(first)
	require.NoError(t, lease.Await(ctx))

	current := fence(second, 3)
	require.Error(t, session.Ping(ctx))
	require.ErrorIs(t, lease.renew(ctx, true), ErrFenced)
	require.False(t, lease.Valid())
	require.True(t, first.Fenced())
	require.NoError(t, server.Pull(ctx, second, current.login))
	served, err := second.Served()
	require.NoError(t, err)
	require.Equal(t, "v1", served.Version)

	requireStaleLoginsFail(t, pg, old, current)
}

// requireStaleLoginsFail continues with a database that has moved from epoch 1 to epoch 3, and then drops it.
func requireStaleLoginsFail(t *testing.T, pg *pgtest.Server, old, current *Database) {
	ctx := t.Context()
	server, second, id := current.server, current.dir, current.login.Cluster

	t.Log("a host that comes late changes nothing")
	_, err := server.Fence(ctx, id, 2)
	require.ErrorIs(t, err, ErrFenced)
	require.ErrorIs(t, server.Drop(ctx, id, 2), ErrFenced)
	require.NoError(t, NewFencingLease(second).Await(ctx))

	t.Log("a login that the server lets in, as one from just before a fence, ends by its epoch")
	old.login.Password = current.login.Password
	_, err = old.Connect(ctx)
	require.ErrorIs(t, err, ErrFenced)

	t.Log("one file cannot stand in for another")
	session, err := current.Connect(ctx)
	require.NoError(t, err)
	_, err = session.Exec(ctx,
		"UPDATE slipway_files SET content = (SELECT content FROM slipway_files WHERE name = 'served.json')")
	require.NoError(t, err)
	require.ErrorIs(t, server.Pull(ctx, second, current.login), agestream.ErrDamaged)

	for range 2 {
		require.NoError(t, server.Drop(ctx, id, 3))
	}
	_, err = server.Epoch(ctx, id)
	require.ErrorIs(t, err, ErrMissing)
	require.False(t, second.Fenced())
	_, err = current.Connector().Connect(ctx)
	require.ErrorIs(t, err, ErrFenced)
	require.True(t, second.Fenced(), "without a keeper, nothing else would tell the provider")
	pg.Stop(t, pgtest.Fast)
	_, err = current.Connect(ctx)
	require.ErrorIs(t, err, ErrUnavailable)
	require.NotErrorIs(t, err, ErrFenced)
}
