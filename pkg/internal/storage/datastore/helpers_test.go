package datastore

import (
	"crypto/tls"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"k8s.io/client-go/util/cert"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/internal/pgtest"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

func emptyFile(t testing.TB) File {
	path := filepath.Join(t.TempDir(), "state.db")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	return File(path)
}

func openStore(t testing.TB, source Source) *Store {
	store, err := Open(t.Context(), source, true)
	require.NoError(t, err)
	t.Cleanup(store.Close)
	return store
}

func (s *Store) put(t testing.TB, key string, value []byte) int64 {
	revision, err := s.backend.Create(t.Context(), key, value, 0)
	require.NoError(t, err)
	return revision
}

func (s *Store) served() servedBackend { return servedBackend{s.backend, s} }

func keepNone(string) bool { return false }

// dial serves a store on loopback, and connects to it.
func dial(t *testing.T, store *Store) *grpc.ClientConn {
	t.Helper()
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	require.NoError(t, err)
	pair, err := tls.X509KeyPair(certificate, key)
	require.NoError(t, err)
	roots, err := cert.NewPoolFromBytes(certificate)
	require.NoError(t, err)
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(store.Serve(l, &tls.Config{Certificates: []tls.Certificate{pair}}))
	connection, err := grpc.NewClient(l.Addr().String(),
		grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(roots, "")))
	require.NoError(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	return connection
}

func emptyDatabase(t *testing.T, pg *pgtest.Server) Source {
	host, err := state.Open(t.TempDir())
	require.NoError(t, err)
	admin := postgres.Server(pg.URLFile(t))
	id := state.NewID()
	require.NoError(t, state.Write(host.PostgresSettingsFile(), &state.PostgresSettings{URLFile: string(admin)}))
	require.NoError(t, host.Create(&state.Cluster{ID: id, Datastore: v1alpha1.DatastorePostgres}, &state.Keys{}))
	require.NoError(t, admin.Create(t.Context(), id))
	login, err := admin.Fence(t.Context(), id, 1)
	require.NoError(t, err)
	require.NoError(t, host.Cluster(id).SaveDatabaseLogin(login))
	return SourceFor(host.Cluster(id))
}

func onBothDrivers(t *testing.T, test func(*testing.T, Source)) {
	t.Parallel()
	t.Run("SQLite", func(t *testing.T) { test(t, emptyFile(t)) })
	t.Run("Postgres", func(t *testing.T) { test(t, emptyDatabase(t, pgtest.Start(t))) })
}
