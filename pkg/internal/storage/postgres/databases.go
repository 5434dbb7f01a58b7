package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"slipway.dev/slipway/pkg/internal/state"
)

// Databases maps the name of each database on a server to whether it accepts writes.
type Databases map[string]bool

// databasesQuery selects each database's name, and whether it accepts writes. A setting of the role overrides one of
// the database, which overrides the server's. A cluster's role has the name of its database.
const databasesQuery = `SELECT d.datname, NOT pg_is_in_recovery() AND NOT coalesce((
		SELECT split_part(setting, '=', 2)::bool FROM pg_db_role_setting s, unnest(s.setconfig) AS setting
		WHERE s.setdatabase IN (0, d.oid) AND s.setrole IN (0, r.oid) AND setting LIKE 'default_transaction_read_only=%'
		ORDER BY s.setrole DESC, s.setdatabase DESC LIMIT 1
	), (
		SELECT setting::bool FROM pg_settings
		WHERE name = 'default_transaction_read_only' AND source IN ('configuration file', 'command line')
	), false)
	FROM pg_database d LEFT JOIN pg_roles r ON r.rolname = d.datname`

// ListDatabases lists all databases in one query, without connecting to any cluster's database.
func (s Server) ListDatabases(ctx context.Context) (Databases, error) {
	databases := Databases{}
	err := s.asAdmin(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		var (
			name     string
			writable bool
		)
		rows, _ := conn.Query(ctx, databasesQuery) // ForEachRow returns the error.
		_, err := pgx.ForEachRow(rows, []any{&name, &writable}, func() error {
			databases[name] = writable
			return nil
		})
		return err
	})
	return databases, err
}

// Check returns ErrMissing or ErrReadOnly if a cluster could not start on its database.
func (d Databases) Check(id state.ID) error {
	writable, exists := d[Name(id)]
	switch {
	case !exists:
		return ErrMissing
	case !writable:
		return ErrReadOnly
	}
	return nil
}
