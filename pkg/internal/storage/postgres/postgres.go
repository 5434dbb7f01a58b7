// Package postgres gives each cluster a database and a role on the operator's server, and lets one host at a
// time use them.
//
// A host takes a cluster with Fence, which gives the role a new password and an epoch, and then ends its
// sessions. A login that was under way can outlive that, so each new session also checks the epoch.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/files/textfile"
	"slipway.dev/slipway/pkg/internal/state"
)

var (
	// ErrUnavailable means that the server does not answer, or refuses Slipway.
	ErrUnavailable = errors.New("the PostgreSQL server cannot be used")
	// ErrFull means that the server's disk is full. It wraps ErrUnavailable.
	ErrFull = fmt.Errorf("%w: its disk is full", ErrUnavailable)
	// ErrReadOnly means that the server is a standby, or that the database is read-only. It wraps ErrUnavailable.
	ErrReadOnly = fmt.Errorf("%w: it is read-only", ErrUnavailable)
	// ErrFenced means that this host's login to a cluster's database is not the current one.
	ErrFenced = errors.New("the cluster's database has been given to another host")
	// ErrMissing means that the server has no such database.
	ErrMissing = errors.New("the cluster's database is missing")
)

const (
	connectTimeout = 5 * time.Second
	// silence is how long a server may leave what it is sent unacknowledged.
	silence = 15 * time.Second
)

var bareURL = regexp.MustCompile(`^postgres(ql)?://\S*$`)

// Server is the path of the operator's file with a server's URL.
type Server string

// Of returns a host's server.
func Of(dir state.Dir) (Server, error) {
	settings, err := state.Read[state.PostgresSettings](dir.PostgresSettingsFile())
	if errors.Is(err, os.ErrNotExist) {
		return "", fmt.Errorf("%w: this host has no --postgres-url-file", ErrUnavailable)
	} else if err != nil {
		return "", err
	}
	return Server(settings.URLFile), nil
}

// Name returns that of a cluster's database, and of its role. It needs no quotes.
func Name(id state.ID) string { return "slipway_" + string(id) }

// CheckFile says what is wrong with the file, and makes no connection.
func (s Server) CheckFile() error {
	_, err := s.config()
	return err
}

// config reads the file, however an editor has saved it. No error shows its content.
func (s Server) config() (*pgx.ConnConfig, error) {
	content, err := textfile.Read(string(s))
	if err != nil {
		return nil, err
	}
	var lines []string
	for line := range strings.Lines(content) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	if len(lines) != 1 || !bareURL.MatchString(lines[0]) {
		return nil, fmt.Errorf("%s has to hold one URL, with no quotes and nothing else on its line, such as postgres://USER:PASSWORD@HOST/postgres?sslmode=verify-full", s)
	}
	address, err := url.Parse(lines[0])
	if err != nil || address.User.Username() == "" || address.Fragment != "" || strings.Contains(address.Path, "@") {
		return nil, fmt.Errorf("the URL in %s needs USER:PASSWORD@HOST, with the password's special characters percent-encoded", s)
	}
	config, err := pgx.ParseConfig(lines[0])
	if failure, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		failure.ConnString = "" // or its text repeats the URL
		return nil, fmt.Errorf("the URL in %s: %s", s, strings.TrimPrefix(failure.Error(), "cannot parse ``: "))
	} else if err != nil {
		return nil, fmt.Errorf("the URL in %s cannot be read", s)
	}
	// pgx takes an empty sslmode for none, and tries each of a list of hosts.
	modes := address.Query()["sslmode"]
	remote := !isLocal(config.Host) || slices.ContainsFunc(config.Fallbacks, func(next *pgconn.FallbackConfig) bool { return !isLocal(next.Host) })
	if remote && (len(modes) == 0 || slices.Contains(modes, "")) {
		return nil, fmt.Errorf("the URL in %s would trust any server: add sslmode=verify-full, or another sslmode on a network that you trust", s)
	}
	if config.Database == "" {
		config.Database = "postgres"
	}
	config.ConnectTimeout, config.DialFunc = connectTimeout, dialer.DialContext
	config.RuntimeParams["application_name"] = "slipway"
	return config, nil
}

func isLocal(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || host == "localhost" || strings.HasPrefix(host, "/")
}

// dialer notices a server that has vanished, as in a failover of its own, in seconds and not in a quarter of an hour.
var dialer = &net.Dialer{
	KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: silence, Interval: silence / 3},
	Control: func(network, _ string, socket syscall.RawConn) (err error) {
		if strings.HasPrefix(network, "tcp") {
			err = socket.Control(func(fd uintptr) {
				_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(silence.Milliseconds()))
			})
		}
		return err
	},
}

// Code returns the SQLSTATE of an error from the server, or "".
func Code(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}

// Classify gives the errors of a cluster's own session the types that callers look for.
func Classify(err error) error {
	_, ofNetwork := errors.AsType[net.Error](err)
	_, ofDial := errors.AsType[*pgconn.ConnectError](err)
	switch code := Code(err); {
	case errors.Is(err, ErrUnavailable), errors.Is(err, ErrFenced), errors.Is(err, ErrMissing), errors.Is(err, context.Canceled):
		return err
	case code == pgerrcode.InvalidPassword:
		return fmt.Errorf("%w: %w", ErrFenced, err)
	case code == pgerrcode.InvalidCatalogName, code == pgerrcode.UndefinedTable:
		return fmt.Errorf("%w: %w", ErrMissing, err)
	case code == pgerrcode.DiskFull:
		return fmt.Errorf("%w: %w", ErrFull, err)
	case code == pgerrcode.ReadOnlySQLTransaction:
		return fmt.Errorf("%w: %w", ErrReadOnly, err)
	case code != "", ofDial, errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, pgconn.ErrConnClosed), ofNetwork && !isOfAFile(err):
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return err
}

// Explain tells a tenant why the server cannot be used, and what to do. It leaves out the driver's own words, which
// name the server.
func Explain(err error) string {
	const server = "the cluster's PostgreSQL server "
	switch err = Classify(err); {
	case errors.Is(err, ErrFull):
		return server + "is full: ask the operator to make room on its disk"
	case errors.Is(err, ErrReadOnly):
		return server + "is read-only: ask the operator to allow writes again, or to point Slipway at the primary"
	}
	return server + "does not answer, or refuses Slipway: if that lasts, ask the operator to run slipway doctor"
}

// isOfAFile reports whether a system call failed on something other than a socket. Every syscall.Errno is a
// net.Error, so that type cannot tell.
func isOfAFile(err error) bool {
	_, ofSocket := errors.AsType[*net.OpError](err)
	_, isErrno := errors.AsType[syscall.Errno](err)
	return isErrno && !ofSocket
}
