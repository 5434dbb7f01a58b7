package postgres

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"maps"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"slipway.dev/slipway/pkg/internal/state"
)

// sessionSettings tune the planner for a table that starts empty and whose statements are prepared once. The keepalives
// let the server notice a vanished host, whose sessions count against the role's connection limit.
var sessionSettings = map[string]string{
	"enable_seqscan": "off", "jit": "off", "statement_timeout": "0", "default_transaction_isolation": "read committed",
	"tcp_keepalives_idle": "15", "tcp_keepalives_interval": "5", "tcp_keepalives_count": "3",
}

// Database is a cluster's database, with this host's login to it.
type Database struct {
	server Server
	login  *state.DatabaseLogin
	// dir is the folder in which the login is saved. It is empty if the login has not been saved yet.
	dir state.ClusterDir
}

// Open reads a cluster's login, without connecting.
func Open(dir state.ClusterDir) (*Database, error) {
	server, err := ServerFor(dir.Host())
	if err != nil {
		return nil, err
	}
	login, err := dir.DatabaseLogin()
	if errors.Is(err, os.ErrNotExist) {
		err = fmt.Errorf("%w: the host has no login to the cluster's database yet", ErrUnavailable)
	}
	return &Database{server, login, dir}, err
}

// configure fills in config from the server's URL and the login. It reads the URL for each connection.
func (d *Database) configure(_ context.Context, config *pgx.ConnConfig) error {
	base, err := d.server.config()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	name := Name(d.login.Cluster)
	base.User, base.Database = name, name
	base.Password = d.login.Password
	maps.Copy(base.RuntimeParams, sessionSettings)
	*config = *base
	return nil
}

// checkEpoch returns ErrFenced unless the login is the current one. It refuses a standby, which may not have the latest
// epoch.
func (d *Database) checkEpoch(ctx context.Context, conn *pgx.Conn) error {
	var (
		epoch   int64
		standby bool
	)
	const query = "SELECT (" + selectEpoch + "current_user), pg_is_in_recovery()"
	switch err := conn.QueryRow(ctx, query).Scan(&epoch, &standby); {
	case err != nil:
		return err
	case standby:
		return fmt.Errorf("%w: it is a standby", ErrReadOnly)
	case epoch != d.login.Epoch:
		return ErrFenced
	}
	return nil
}

// CheckWritable returns ErrReadOnly if a session may not write.
func CheckWritable(ctx context.Context, conn *pgx.Conn) error {
	var readOnly bool
	err := conn.QueryRow(ctx, "SELECT current_setting('transaction_read_only')::bool").Scan(&readOnly)
	if err == nil && readOnly {
		return ErrReadOnly
	}
	return err
}

// initSession checks a new session's epoch, and makes its commits durable even if the server's default is not. It
// closes the session if it fails.
func (d *Database) initSession(ctx context.Context, conn *pgx.Conn) error {
	err := d.checkEpoch(ctx, conn)
	if err == nil {
		_, err = conn.Exec(ctx, "SELECT set_config('synchronous_commit', 'on', false) "+
			"WHERE current_setting('synchronous_commit') = 'off'")
	}
	if err != nil {
		conn.Close(ctx)
	}
	return err
}

// Connect returns a new session.
func (d *Database) Connect(ctx context.Context) (*pgx.Conn, error) {
	var config pgx.ConnConfig
	if err := d.configure(ctx, &config); err != nil {
		return nil, err
	}
	conn, err := pgx.ConnectConfig(ctx, &config)
	if err == nil {
		err = d.initSession(ctx, conn)
	}
	if err != nil {
		return nil, d.handleError(err)
	}
	return conn, nil
}

// handleError classifies an error. If the login was refused, it also marks the cluster as fenced, for the provider to
// act on.
func (d *Database) handleError(err error) error {
	err = Classify(err)
	if errors.Is(err, ErrFenced) && d.dir != "" {
		return errors.Join(err, d.dir.MarkFenced(d.login))
	}
	return err
}

type connector struct {
	driver.Connector
	db *Database
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	return conn, c.db.handleError(err)
}

// Connector is like Connect, for database/sql.
func (d *Database) Connector() driver.Connector {
	before, after := stdlib.OptionBeforeConnect(d.configure), stdlib.OptionAfterConnect(d.initSession)
	return connector{stdlib.GetConnector(pgx.ConnConfig{}, before, after), d}
}
