package provider

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

const postgresCheckInterval = 15 * time.Second

// Datastores says where clusters can keep their objects. With the zero value, that is SQLite.
type Datastores struct {
	// PostgresURLFile holds the URL of a PostgreSQL server, for a role that may create databases and roles.
	// Without it, the file of the previous run is used, if any.
	PostgresURLFile string
	// Default is the datastore of a Cluster that names none. Without it, that is SQLite.
	Default v1alpha1.Datastore
}

// read returns the server, if any, and the datastores on offer, the default first. It does not connect, because
// clusters on SQLite have to run while the server is down.
func (d Datastores) read(dir state.Dir) (server postgres.Server, offered []v1alpha1.Datastore, err error) {
	if server, err = d.server(dir); err != nil {
		return "", nil, err
	}
	offered = []v1alpha1.Datastore{v1alpha1.DatastoreSQLite}
	if server != "" {
		offered = append(offered, v1alpha1.DatastorePostgres)
	}
	switch d.Default {
	case "", v1alpha1.DatastoreSQLite:
	case v1alpha1.DatastorePostgres:
		if server == "" {
			return "", nil, errors.New("--datastore Postgres needs a server: give --postgres-url-file")
		}
		slices.Reverse(offered)
	default:
		return "", nil, fmt.Errorf("--datastore %q is not known: give SQLite or Postgres", d.Default)
	}
	return server, offered, nil
}

func (d Datastores) server(dir state.Dir) (postgres.Server, error) {
	if d.PostgresURLFile == "" {
		previous, err := state.ReadOrZero[state.PostgresSettings](dir.PostgresSettingsFile())
		return postgres.Server(previous.URLFile), err
	}
	path, err := filepath.Abs(d.PostgresURLFile)
	if err == nil {
		err = postgres.Server(path).CheckFile()
	}
	if err != nil {
		return "", fmt.Errorf("--postgres-url-file: %w", err)
	}
	return postgres.Server(path), nil
}

// Check returns the error that Run would return for these settings, and changes nothing. It warns if the server cannot
// be used.
func (d Datastores) Check(ctx context.Context, stateDir string, warnings io.Writer) error {
	dir, err := state.At(stateDir)
	if err != nil {
		return err
	}
	server, _, err := d.read(dir)
	if err != nil || server == "" {
		return err
	}
	if _, err := server.Check(ctx); err != nil {
		fmt.Fprintf(warnings, "warning: clusters on Postgres will wait, as %s\n", oneLine(err))
	}
	return nil
}

// postgresMonitor checks whether the host can use its PostgreSQL server. The zero value says that it can.
type postgresMonitor struct{ failure atomic.Value }

// statusText returns the text for the Host's status.postgresError.
func (m *postgresMonitor) statusText() string {
	failure, _ := m.failure.Load().(string)
	return failure
}

func (m *postgresMonitor) run(ctx context.Context, server postgres.Server) {
	if server == "" {
		return
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		_, err := server.Check(ctx)
		if err == nil {
			m.failure.Store("")
			return
		}
		// Only the first failure of an outage is kept. Each one names another port, and every change of a Host's status
		// makes all hosts requeue everything.
		if ctx.Err() == nil && m.statusText() == "" {
			m.failure.Store(oneLine(err))
			slog.Warn("clusters on Postgres wait", "error", m.statusText())
		}
	}, postgresCheckInterval)
}

func oneLine(err error) string { return strings.Join(strings.Fields(err.Error()), " ") }
