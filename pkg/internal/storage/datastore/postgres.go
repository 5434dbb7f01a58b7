package datastore

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/logstructured"
	"github.com/k3s-io/kine/pkg/logstructured/sqllog"
	"github.com/k3s-io/kine/pkg/query"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

// kine's own driver for PostgreSQL makes its connections itself, so none could check that it has not been
// fenced. This is its generic one, on a table with the same columns.
const (
	schema = `CREATE TABLE IF NOT EXISTS kine (
			id bigint PRIMARY KEY, name text COLLATE "C" NOT NULL, created integer, deleted integer,
			create_revision bigint, prev_revision bigint, lease integer, value bytea, old_value bytea);
		CREATE INDEX IF NOT EXISTS kine_by_name ON kine (name, id)`
	// dropHistory takes two ranges of revisions: those whose predecessors go, and those that go if they are deletions.
	dropHistory = `DELETE FROM kine WHERE id = ANY(ARRAY(
		SELECT prev_revision FROM kine WHERE id > $1 AND id <= $2 AND prev_revision > 0 AND name <> '` + compactKey + `'
		UNION ALL SELECT id FROM kine WHERE id > $3 AND id <= $4 AND deleted = 1))`
	// appendRow writes nothing unless the key is at the revision $4, and is absent just if it is being created.
	// The range on the name keeps the planner from searching by id.
	appendRow = `INSERT INTO kine (id, name, created, deleted, prev_revision, lease, value, create_revision, old_value)
		SELECT (SELECT coalesce(max(id), 0) + 1 FROM kine), $1::text, $2::int, $3::int, $4::bigint, $5::int, $6::bytea,
			CASE last.deleted WHEN 0 THEN coalesce(nullif(last.create_revision, 0), last.id) END,
			CASE last.deleted WHEN 0 THEN last.value END
		FROM (SELECT) AS one LEFT JOIN (
			SELECT id, deleted, create_revision, value FROM kine WHERE name >= $1 AND name <= $1 ORDER BY name DESC, id DESC LIMIT 1
		) AS last ON true
		WHERE coalesce(last.id, 0) = $4 AND coalesce(last.deleted, 1) = $2
		RETURNING id`

	openTimeout, commitTimeout = 15 * time.Second, 30 * time.Second
)

// database is the folder of a cluster whose datastore is on PostgreSQL.
type database state.ClusterDir

func (d database) open(ctx context.Context, s *Store, running *sync.WaitGroup, mayBeNew bool) error {
	login, err := postgres.Open(state.ClusterDir(d))
	if err != nil {
		return err
	}
	// First, as kine would try a server that is away for five minutes.
	conn, err := login.Connect(ctx)
	if err != nil {
		return err
	}
	first := "SELECT FROM kine LIMIT 0"
	if mayBeNew {
		first = schema
	}
	if err = postgres.CheckWritable(ctx, conn); err == nil {
		_, err = conn.Exec(ctx, first)
	}
	if err != nil {
		return errors.Join(postgres.Classify(err), conn.Close(ctx))
	}
	options := query.Options{ParamCharacter: "$", Numbered: true, IntegerType: "integer"}
	pool := generic.ConnectionPoolConfig{MaxOpen: postgres.PoolSize, MaxIdle: postgres.PoolSize, MaxIdleTime: 30 * time.Second}
	pool.MaxLifetime = 5 * time.Minute // a session that began while the database was read-only stays so
	ctx, giveUp := context.WithCancel(ctx)
	patience := time.AfterFunc(openTimeout, giveUp)
	kine, err := generic.OpenDB(ctx, running, "pgx", login.Connector(), pool, options, nil)
	if !patience.Stop() || err != nil {
		return errors.Join(postgres.ErrUnavailable, err, conn.Close(ctx))
	}
	writer, own := newOneWriter(ctx, kine, s), &appender{login, conn}
	running.Go(func() {
		writer.run(ctx, own.commit, isOfOneRow)
		own.conn.Close(context.WithoutCancel(ctx))
	})
	kine.CompactSQL = query.New(dropHistory, options, "Compact")
	kine.GetSizeSQL = query.New("SELECT pg_total_relation_size('kine')", options, "GetSize")
	kine.ErrCode = postgres.Code
	// A next page starts at the last key and a zero byte, which no text can hold.
	kine.TranslateStartKeyFunc = func(key string) string { return strings.Replace(key, "\x00", "\x01", 1) }
	s.dialect, s.db, s.check = kine, kine.DB, func() error { return nil }
	config := kineConfig()
	config.PollBatchSize = math.MaxInt32 // after a full batch, kine would repeat a poll that fails with no pause and no end
	s.backend = logstructured.New(wholeReads{sqllog.New(remote{rowsRecorder{writer}}, running, config), discreet})
	return nil
}

func (d database) connect(ctx context.Context, use func(*sql.Conn) error) error {
	login, err := postgres.Open(state.ClusterDir(d))
	if err != nil {
		return err
	}
	return postgres.Classify(once(ctx, sql.OpenDB(login.Connector()), use))
}

// trim is left to autovacuum.
func (database) trim(context.Context, *sql.DB) error { return nil }

// vacuum gives way to a snapshot.
func (d database) vacuum(ctx context.Context) error {
	return d.connect(ctx, func(conn *sql.Conn) error {
		_, err := conn.ExecContext(ctx, "VACUUM (FULL, ANALYZE, SKIP_LOCKED) kine")
		return err
	})
}

// appender commits on a connection of its own. It numbers the revisions itself, so that they have no gaps.
type appender struct {
	database *postgres.Database
	conn     *pgx.Conn
}

func (a *appender) commit(ctx context.Context, batch []*write) error {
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
	for _, one := range batch {
		statements.Queue(appendRow, one.key, number(one.created), number(one.deleted), one.previous, one.ttl, one.value).QueryRow(func(row pgx.Row) error {
			one.revision = 0
			if err := row.Scan(&one.revision); !errors.Is(err, sql.ErrNoRows) {
				return err
			}
			return nil
		})
	}
	err := a.conn.SendBatch(ctx, &statements).Close()
	if postgres.Code(err) == pgerrcode.ReadOnlySQLTransaction {
		a.conn.Close(ctx) // the session may keep that setting after the operator has taken it back
	}
	return err
}

// isOfOneRow is true for what the server refuses of a key, such as its length.
func isOfOneRow(err error) bool {
	return pgerrcode.IsDataException(postgres.Code(err)) || pgerrcode.IsProgramLimitExceeded(postgres.Code(err))
}

// number is how kine stores a flag.
func number(flag bool) int {
	if flag {
		return 1
	}
	return 0
}
