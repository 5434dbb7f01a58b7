// Package pgtest runs a real PostgreSQL server for one test.
//
// The server's programs are in the folder that SLIPWAY_POSTGRES names, which make sets. The server listens only on
// loopback, asks every role for its password, and has PostgreSQL's default durability. It stops when the test ends, or
// when the test's binary is killed.
package pgtest

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"slipway.dev/slipway/internal/ports"
)

const (
	superuser = "postgres"
	operator  = "slipway"
	timeout   = 2 * time.Minute
)

// Server is a PostgreSQL server that starts with only its default databases.
type Server struct {
	// Address is the server's host:port.
	Address string

	installation
	superuser, operator *url.Userinfo
	// running is nil while the server is stopped.
	running *process
}

// Start starts a server, and returns when it accepts connections.
func Start(t testing.TB) *Server {
	t.Helper()
	password := "p@ss/w:rd ?#%&+" + rand.Text()
	s := &Server{
		installation: install(t),
		superuser:    url.UserPassword(superuser, rand.Text()),
		operator:     url.UserPassword(operator, password),
	}
	s.initialize(t)
	t.Cleanup(func() {
		s.Stop(t, Immediate)
		if t.Failed() {
			t.Logf("the end of PostgreSQL's log:\n%s", s.logTail())
		}
	})
	port, err := ports.ReserveEphemeral(t.Context())
	must(t, err)
	s.Address = ports.Loopback(port)
	s.Restart(t)
	s.Query(t, "CREATE ROLE "+operator+" LOGIN CREATEDB CREATEROLE PASSWORD $1", password)
	return s
}

// URL returns what an operator would give Slipway: the URL of a role that may create databases and roles, but is not a
// superuser. The password contains characters that need escaping.
func (s *Server) URL() string { return s.url(s.operator) }

func (s *Server) url(user *url.Userinfo) string {
	return fmt.Sprintf("postgres://%s@%s/postgres?sslmode=disable", user, s.Address)
}

// URLFile returns a private file that holds URL, as one line.
func (s *Server) URLFile(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "postgres.url")
	must(t, os.WriteFile(path, []byte(s.URL()+"\n"), 0o600))
	return path
}

// Query runs a statement as the superuser, in the database postgres. It returns the first column of each
// row as psql prints it, so true is "t" and NULL is empty.
func (s *Server) Query(t testing.TB, sql string, args ...any) (column []string) {
	t.Helper()
	// A cleanup function may call Query too..
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), timeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, s.url(s.superuser))
	must(t, err)
	defer conn.Close(ctx)
	// The simple protocol answers in text, and lets any statement have arguments.
	// rows.Err returns the query's error.
	rows, _ := conn.Query(ctx, sql, append([]any{pgx.QueryExecModeSimpleProtocol}, args...)...)
	for rows.Next() {
		column = append(column, string(rows.RawValues()[0]))
	}
	if err := rows.Err(); err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return column
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
