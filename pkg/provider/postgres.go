package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

// Datastores says where clusters can keep their objects. With the zero value, that is SQLite.
type Datastores struct {
	// PostgresURLFile holds the URL of a PostgreSQL server, for a role that may create databases and roles.
	// Without it, that is the one of last time, if any.
	PostgresURLFile string
	// Default is that of a Cluster that names none. Without it, that is SQLite.
	Default v1alpha1.Datastore
}

// read returns the server, if any, and the datastores on offer, the default first. It makes no connection: clusters on
// SQLite run while the server is away.
func (d Datastores) read(dir state.Dir) (server postgres.Server, offered []v1alpha1.Datastore, err error) {
	if d.PostgresURLFile != "" {
		path, err := filepath.Abs(d.PostgresURLFile)
		server = postgres.Server(path)
		if err == nil {
			err = server.CheckFile()
		}
		if err != nil {
			return "", nil, fmt.Errorf("--postgres-url-file: %w", err)
		}
	} else if last, err := state.Read[state.PostgresSettings](dir.PostgresSettingsFile()); err == nil {
		server = postgres.Server(last.URLFile)
	} else if !errors.Is(err, os.ErrNotExist) {
		return "", nil, err
	}
	switch byDefault := cmp.Or(d.Default, v1alpha1.DatastoreSQLite); {
	case byDefault != v1alpha1.DatastoreSQLite && byDefault != v1alpha1.DatastorePostgres:
		return "", nil, fmt.Errorf("--datastore %q is not known: give SQLite or Postgres", d.Default)
	case server == "" && byDefault == v1alpha1.DatastorePostgres:
		return "", nil, errors.New("--datastore Postgres needs a server: give --postgres-url-file")
	case server == "":
		return "", []v1alpha1.Datastore{v1alpha1.DatastoreSQLite}, nil
	case byDefault == v1alpha1.DatastorePostgres:
		return server, []v1alpha1.Datastore{v1alpha1.DatastorePostgres, v1alpha1.DatastoreSQLite}, nil
	}
	return server, []v1alpha1.Datastore{v1alpha1.DatastoreSQLite, v1alpha1.DatastorePostgres}, nil
}

// Check returns what Run would for these settings, and changes nothing. It warns of a server that cannot be used.
func (d Datastores) Check(ctx context.Context, stateDir string, warnings io.Writer) error {
	dir, err := state.At(stateDir)
	if err != nil {
		return err
	}
	server, _, err := d.read(dir)
	if err != nil || server == "" {
		return err
	} else if _, err := server.Check(ctx); err != nil {
		fmt.Fprintf(warnings, "warning: clusters on Postgres will wait, as %s\n", oneLine(err))
	}
	return nil
}

// serverWatch knows whether the host can use its PostgreSQL server. The zero value says that it can.
type serverWatch struct{ failure atomic.Value }

func (w *serverWatch) lastError() string {
	failure, _ := w.failure.Load().(string)
	return failure
}

func (w *serverWatch) run(ctx context.Context, server postgres.Server) {
	if server == "" {
		return
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		_, err := server.Check(ctx)
		if err == nil {
			w.failure.Store("")
		} else if ctx.Err() == nil && w.lastError() == "" { // the first stays, or each new port number would be news to all hosts
			w.failure.Store(oneLine(err))
			slog.Warn("clusters on Postgres wait", "error", w.lastError())
		}
	}, 15*time.Second)
}

func oneLine(err error) string { return strings.Join(strings.Fields(err.Error()), " ") }
