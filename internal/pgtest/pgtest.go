// Package pgtest runs a real PostgreSQL server for one test.
//
// Its programs are those in the folder that SLIPWAY_POSTGRES names, which make sets. It listens only on
// loopback, asks every role for its password, and is as durable as a server is by default. It ends with
// the test, or with the test's binary if that is killed.
package pgtest

import (
	"context"
	"crypto/rand"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// host is no client's own address, so the port stays free while the server is stopped.
	host                = "127.0.0.21"
	superuser, operator = "postgres", "slipway"
	patience            = 2 * time.Minute
)

// Server is one with no database but those that it comes with.
type Server struct {
	// Address is its host:port.
	Address string

	installation
	superuser, operator *url.Userinfo
	// running is nil while it is stopped.
	running *process
}

// Start returns a server that takes connections.
func Start(t testing.TB) *Server {
	t.Helper()
	password := "p@ss/w:rd ?#%&+" + rand.Text()
	s := &Server{installation: install(t), superuser: url.UserPassword(superuser, rand.Text()), operator: url.UserPassword(operator, password)}
	s.initialize(t)
	t.Cleanup(func() {
		s.Stop(t, Immediate)
		if t.Failed() {
			t.Logf("the end of PostgreSQL's log:\n%s", s.logEnd())
		}
	})
	free, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", host+":0")
	must(t, err)
	s.Address = free.Addr().String()
	must(t, free.Close())
	s.Restart(t)
	s.Query(t, "CREATE ROLE "+operator+" LOGIN CREATEDB CREATEROLE PASSWORD $1", password)
	return s
}

// URL is what an operator would give Slipway: that of a role that may make databases and roles, and is no
// superuser. Its password has to be escaped.
func (s *Server) URL() string { return s.url(s.operator) }

func (s *Server) url(user *url.Userinfo) string {
	return (&url.URL{Scheme: "postgres", User: user, Host: s.Address, Path: "/postgres", RawQuery: "sslmode=disable"}).String()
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
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), patience) // a cleanup may ask too
	defer cancel()
	conn, err := pgx.Connect(ctx, s.url(s.superuser))
	must(t, err)
	defer conn.Close(ctx)
	// The simple protocol answers in text, and lets any statement have arguments.
	rows, err := conn.Query(ctx, sql, append([]any{pgx.QueryExecModeSimpleProtocol}, args...)...)
	if err == nil {
		for rows.Next() {
			column = append(column, string(rows.RawValues()[0]))
		}
		err = rows.Err()
	}
	if err != nil {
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
