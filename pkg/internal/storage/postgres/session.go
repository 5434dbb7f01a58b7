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

// sessionSettings suit a table that starts empty, and whose statements are prepared once. The server
// also has to notice a host that has vanished, whose sessions count against the role's limit.
var sessionSettings = map[string]string{
	"enable_seqscan": "off", "jit": "off", "statement_timeout": "0", "default_transaction_isolation": "read committed",
	"tcp_keepalives_idle": "15", "tcp_keepalives_interval": "5", "tcp_keepalives_count": "3",
}

// Database is a cluster's, as this host can log in to it.
type Database struct {
	server Server
	login  *state.DatabaseLogin
	// dir has the login, unless that has not been saved yet.
	dir state.ClusterDir
}

// Open makes no connection.
func Open(dir state.ClusterDir) (*Database, error) {
	server, err := Of(dir.Host())
	if err != nil {
		return nil, err
	}
	login, err := dir.DatabaseLogin()
	if errors.Is(err, os.ErrNotExist) {
		err = fmt.Errorf("%w: the host has no login to the cluster's database yet", ErrUnavailable)
	}
	return &Database{server, login, dir}, err
}

func (d *Database) configure(_ context.Context, config *pgx.ConnConfig) error {
	read, err := d.server.config()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	name := Name(d.login.Cluster)
	read.User, read.Database, read.Password = name, name, d.login.Password
	maps.Copy(read.RuntimeParams, sessionSettings)
	*config = *read
	return nil
}

// confirm returns ErrFenced unless the login is the current one. A standby could not know.
func (d *Database) confirm(ctx context.Context, conn *pgx.Conn) error {
	var (
		epoch   int64
		standby bool
	)
	switch err := conn.QueryRow(ctx, "SELECT ("+epochOf+"current_user), pg_is_in_recovery()").Scan(&epoch, &standby); {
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

// greet also overrules a server that would acknowledge a write before it is on the disk.
func (d *Database) greet(ctx context.Context, conn *pgx.Conn) error {
	err := d.confirm(ctx, conn)
	if err == nil {
		_, err = conn.Exec(ctx, "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'")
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
		err = d.greet(ctx, conn)
	}
	if err != nil {
		return nil, d.failed(err)
	}
	return conn, nil
}

// failed is Classify. It also notes a login that has been refused, for the provider to look into.
func (d *Database) failed(err error) error {
	if err = Classify(err); errors.Is(err, ErrFenced) && d.dir != "" {
		return errors.Join(err, d.dir.MarkFenced(d.login))
	}
	return err
}

type connector struct {
	driver.Connector
	of *Database
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	return conn, c.of.failed(err)
}

// Connector is Connect, for database/sql.
func (d *Database) Connector() driver.Connector {
	return connector{stdlib.GetConnector(pgx.ConnConfig{}, stdlib.OptionBeforeConnect(d.configure), stdlib.OptionAfterConnect(d.greet)), d}
}
