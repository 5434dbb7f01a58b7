package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"slipway.dev/slipway/pkg/internal/state"
)

// Census says, for each database on a server, whether it takes writes.
type Census map[string]bool

// A setting of the role overrides one of the database, which overrides the server's. A cluster's role has the name of
// its database.
const censusQuery = `SELECT d.datname, NOT pg_is_in_recovery() AND NOT coalesce((
		SELECT split_part(setting, '=', 2)::bool FROM pg_db_role_setting s, unnest(s.setconfig) AS setting
		WHERE s.setdatabase IN (0, d.oid) AND s.setrole IN (0, r.oid) AND setting LIKE 'default_transaction_read_only=%'
		ORDER BY s.setrole DESC, s.setdatabase DESC LIMIT 1
	), (
		SELECT setting::bool FROM pg_settings
		WHERE name = 'default_transaction_read_only' AND source IN ('configuration file', 'command line')
	), false)
	FROM pg_database d LEFT JOIN pg_roles r ON r.rolname = d.datname`

// Census asks about all databases at once, and connects to no cluster's.
func (s Server) Census(ctx context.Context) (Census, error) {
	census := Census{}
	err := s.asAdmin(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		var (
			name     string
			writable bool
		)
		rows, _ := conn.Query(ctx, censusQuery) // the rows return its error
		_, err := pgx.ForEachRow(rows, []any{&name, &writable}, func() error {
			census[name] = writable
			return nil
		})
		return err
	})
	return census, err
}

// Check returns ErrMissing or ErrReadOnly if a cluster could not start on its database.
func (c Census) Check(id state.ID) error {
	writable, exists := c[Name(id)]
	switch {
	case !exists:
		return ErrMissing
	case !writable:
		return ErrReadOnly
	}
	return nil
}
