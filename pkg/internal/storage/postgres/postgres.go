// Package postgres gives each cluster a database and a role on the operator's server, and lets one host at a
// time use them.
//
// A host takes a cluster with Fence, which gives the role a new password and an epoch, and then ends its
// sessions. A login that was in progress can survive that, so each new session also checks the epoch.
package postgres

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/files/textfile"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	connectTimeout = 5 * time.Second
	// deadPeerTimeout is how long the server may leave a packet unacknowledged before its connection counts as broken.
	deadPeerTimeout = 15 * time.Second
)

var urlPattern = regexp.MustCompile(`^postgres(ql)?://\S*$`)

// Server is a PostgreSQL server, identified by the path of the operator's file with its URL.
type Server string

// ServerFor returns the server that a host uses.
func ServerFor(dir state.Dir) (Server, error) {
	settings, err := state.Read[state.PostgresSettings](dir.PostgresSettingsFile())
	if errors.Is(err, os.ErrNotExist) {
		return "", fmt.Errorf("%w: this host has no --postgres-url-file", ErrUnavailable)
	}
	if err != nil {
		return "", err
	}
	return Server(settings.URLFile), nil
}

// Name returns the name of a cluster's database and of its role. The name needs no quoting in SQL.
func Name(id state.ID) string { return "slipway_" + string(id) }

// CheckFile validates the file with the URL, without connecting.
func (s Server) CheckFile() error {
	_, err := s.config()
	return err
}

// config parses the server's URL. No error shows the URL, which holds a password.
func (s Server) config() (*pgx.ConnConfig, error) {
	text, err := s.readURL()
	if err != nil {
		return nil, err
	}
	// An unescaped character in the password moves the rest of the URL into the path or the fragment.
	address, err := url.Parse(text)
	if err != nil || address.User.Username() == "" || address.Fragment != "" || strings.Contains(address.Path, "@") {
		return nil, fmt.Errorf("the URL in %s needs USER:PASSWORD@HOST, "+
			"with the password's special characters percent-encoded", s)
	}

	config, err := pgx.ParseConfig(text)
	if parseErr, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		parseErr.ConnString = "" // The error's text would repeat the URL.
		return nil, fmt.Errorf("the URL in %s: %s", s, strings.TrimPrefix(parseErr.Error(), "cannot parse ``: "))
	}
	if err != nil {
		return nil, fmt.Errorf("the URL in %s cannot be read", s)
	}

	// pgx treats an empty sslmode as unset, and tries each host of a list.
	modes := address.Query()["sslmode"]
	hasSSLMode := len(modes) > 0 && !slices.Contains(modes, "")
	remoteFallback := slices.ContainsFunc(config.Fallbacks, func(f *pgconn.FallbackConfig) bool {
		return !isLocal(f.Host)
	})
	if !hasSSLMode && (remoteFallback || !isLocal(config.Host)) {
		return nil, fmt.Errorf("the URL in %s would trust any server: "+
			"add sslmode=verify-full, or another sslmode on a network that you trust", s)
	}

	config.Database = cmp.Or(config.Database, "postgres")
	config.ConnectTimeout = connectTimeout
	config.DialFunc = dialer.DialContext
	config.RuntimeParams["application_name"] = "slipway"
	return config, nil
}

// readURL returns the only line of the file that is neither blank nor a comment, however an editor has saved it.
func (s Server) readURL() (string, error) {
	content, err := textfile.Read(string(s))
	if err != nil {
		return "", err
	}
	var lines []string
	for line := range strings.Lines(content) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	if len(lines) != 1 || !urlPattern.MatchString(lines[0]) {
		return "", fmt.Errorf("%s has to hold one URL, with no quotes and nothing else on its line, "+
			"such as postgres://USER:PASSWORD@HOST/postgres?sslmode=verify-full", s)
	}
	return lines[0], nil
}

func isLocal(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || host == "localhost" || strings.HasPrefix(host, "/")
}

// dialer makes connections that notice within seconds that the server has vanished, as in its own failover. By default,
// the kernel would take a quarter of an hour.
var dialer = &net.Dialer{
	KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: deadPeerTimeout, Interval: deadPeerTimeout / 3},
	Control: func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) {
			// This fails on a Unix socket, which needs no timeout.
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT,
				int(deadPeerTimeout.Milliseconds()))
		})
	},
}
