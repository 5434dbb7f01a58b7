package datastore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/logstructured/sqllog"
	"github.com/k3s-io/kine/pkg/query"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

// kine's PostgreSQL driver opens its connections itself, so they could not check whether the host has been fenced. This
// file uses kine's generic driver instead, on a table with the same columns.
const (
	schema = `CREATE TABLE IF NOT EXISTS kine (
			id bigint PRIMARY KEY, name text COLLATE "C" NOT NULL, created integer, deleted integer,
			create_revision bigint, prev_revision bigint, lease integer, value bytea, old_value bytea);
		CREATE INDEX IF NOT EXISTS kine_by_name ON kine (name, id)`
	// dropHistory takes two ranges of revisions. It deletes the predecessors of the rows in the first range, and the
	// tombstones in the second.
	dropHistory = `DELETE FROM kine WHERE id = ANY(ARRAY(
		SELECT prev_revision FROM kine
		WHERE id > $1 AND id <= $2 AND prev_revision > 0 AND name <> '` + compactKey + `'
		UNION ALL SELECT id FROM kine WHERE id > $3 AND id <= $4 AND deleted = 1))`
	// appendRow inserts nothing unless the key is at revision $4, and is absent exactly if the write is a create. The
	// name is compared as a range to keep the planner from searching by id.
	appendRow = `INSERT INTO kine (id, name, created, deleted, prev_revision, lease, value, create_revision, old_value)
		SELECT (SELECT coalesce(max(id), 0) + 1 FROM kine), $1::text, $2::int, $3::int, $4::bigint, $5::int, $6::bytea,
			CASE last.deleted WHEN 0 THEN coalesce(nullif(last.create_revision, 0), last.id) END,
			CASE last.deleted WHEN 0 THEN last.value END
		FROM (SELECT) AS one LEFT JOIN (
			SELECT id, deleted, create_revision, value FROM kine
			WHERE name >= $1 AND name <= $1 ORDER BY name DESC, id DESC LIMIT 1
		) AS last ON true
		WHERE coalesce(last.id, 0) = $4 AND coalesce(last.deleted, 1) = $2
		RETURNING id`

	openTimeout   = 15 * time.Second
	commitTimeout = 30 * time.Second
	// maxIdleTime is longer than the pause between an awake cluster's writes. A frozen cluster keeps no connection.
	maxIdleTime = 30 * time.Second
)

// postgresSource is the Source for PostgreSQL. Its value is the cluster's folder, which holds the login.
type postgresSource state.ClusterDir

func (p postgresSource) open(ctx context.Context, s *Store, mayBeNew bool) error {
	db, err := postgres.Open(state.ClusterDir(p))
	if err != nil {
		return err
	}
	// This connection comes first, because kine would retry an unreachable server for five minutes.
	conn, err := db.Connect(ctx)
	if err != nil {
		return err
	}
	if err := prepareTable(ctx, conn, mayBeNew); err != nil {
		return errors.Join(postgres.Classify(err), conn.Close(ctx))
	}

	options := query.Options{ParamCharacter: "$", Numbered: true, IntegerType: "integer"}
	pool := generic.ConnectionPoolConfig{
		MaxOpen:     postgres.PoolSize,
		MaxIdle:     postgres.PoolSize,
		MaxIdleTime: maxIdleTime,
		MaxLifetime: 5 * time.Minute, // A session that began while the database was read-only stays read-only.
	}
	timeout := time.AfterFunc(openTimeout, s.cancel)
	s.dialect, err = generic.OpenDB(ctx, &s.running, "pgx", noSortConnector{db.Connector()}, pool, options, nil)
	if !timeout.Stop() || err != nil {
		return errors.Join(postgres.ErrUnavailable, err, conn.Close(ctx))
	}
	s.dialect.CompactSQL = query.New(dropHistory, options, "Compact")
	s.dialect.GetSizeSQL = query.New("SELECT pg_total_relation_size('kine')", options, "GetSize")
	s.dialect.ErrCode = postgres.Code
	// A list's next page starts at the last key followed by a zero byte, which PostgreSQL's text cannot hold.
	s.dialect.TranslateStartKeyFunc = func(key string) string { return strings.Replace(key, "\x00", "\x01", 1) }

	writer := newBatchWriter(ctx, s)
	s.running.Go(func() {
		a := &appender{database: db, conn: conn}
		a.idle = time.AfterFunc(maxIdleTime, a.disconnect)
		writer.run(ctx, a.commit, isRowError)
		a.idle.Stop()
		a.disconnect()
	})

	s.log = checkedLog{sqllog.New(rowsRecorder{writer}, &s.running, kineConfig()), redact}
	s.check = func() error { return nil }
	return nil
}

// noSortConnector makes sessions read a page in the order of an index. The planner underestimates a range of keys, and
// would sort all of it for each page. A query that has to sort then looks so costly that it would be compiled, hence
// jit.
type noSortConnector struct{ driver.Connector }

func (c noSortConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	const settings = "SET enable_sort = off; SET jit = off"
	if _, err := conn.(driver.ExecerContext).ExecContext(ctx, settings, nil); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// prepareTable checks that the database is writable and has kine's table. With mayBeNew, it creates the table.
func prepareTable(ctx context.Context, conn *pgx.Conn, mayBeNew bool) error {
	if err := postgres.CheckWritable(ctx, conn); err != nil {
		return err
	}
	statement := "SELECT FROM kine LIMIT 0"
	if mayBeNew {
		statement = schema
	}
	_, err := conn.Exec(ctx, statement)
	return err
}

func (p postgresSource) connect(ctx context.Context, use func(*sql.Conn) error) error {
	db, err := postgres.Open(state.ClusterDir(p))
	if err != nil {
		return err
	}
	return postgres.Classify(withConn(ctx, sql.OpenDB(db.Connector()), use))
}

// trim does nothing, because autovacuum does that work.
func (postgresSource) trim(context.Context, *sql.DB) error { return nil }

// vacuum rewrites the table without its dead rows. It skips the table while a snapshot is reading it.
func (p postgresSource) vacuum(ctx context.Context) error {
	return exec(ctx, p, "VACUUM (FULL, ANALYZE, SKIP_LOCKED) kine")
}

// appender commits batches on a dedicated connection. It assigns the revisions itself, so that they have no gaps.
type appender struct {
	database *postgres.Database
	// idle calls disconnect when there has been no commit for maxIdleTime.
	idle *time.Timer

	mu   sync.Mutex
	conn *pgx.Conn
}

func (a *appender) disconnect() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.conn.Close(context.Background())
}

func (a *appender) commit(ctx context.Context, batch []*write) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	defer a.idle.Reset(maxIdleTime)
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	if a.conn.IsClosed() {
		conn, err := a.database.Connect(ctx)
		if err != nil {
			return err
		}
		a.conn = conn
	}
	var statements pgx.Batch
	for _, w := range batch {
		insert := statements.Queue(appendRow, w.key, boolToInt(w.created), boolToInt(w.deleted), w.previous, w.ttl,
			w.value)
		insert.QueryRow(func(row pgx.Row) error {
			w.revision = 0
			if err := row.Scan(&w.revision); !errors.Is(err, sql.ErrNoRows) {
				return err
			}
			return nil
		})
	}
	err := a.conn.SendBatch(ctx, &statements).Close()
	if postgres.Code(err) == pgerrcode.ReadOnlySQLTransaction {
		a.conn.Close(ctx) // The session may stay read-only after the operator has allowed writes again.
	}
	return err
}

// isRowError reports whether the server refused one row, for example for the length of its key.
func isRowError(err error) bool {
	return pgerrcode.IsDataException(postgres.Code(err)) || pgerrcode.IsProgramLimitExceeded(postgres.Code(err))
}

// boolToInt converts a flag to the integer that kine stores.
func boolToInt(flag bool) int {
	if flag {
		return 1
	}
	return 0
}
