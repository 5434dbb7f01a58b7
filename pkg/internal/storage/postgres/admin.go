package postgres

import (
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// MaxConnections is each role's limit: KeeperConnections, and a few for snapshots and backups.
	MaxConnections = KeeperConnections + 4
	// KeeperConnections is how many a keeper opens at most: PoolSize, and one each for writes, its Tenure and its files.
	KeeperConnections = PoolSize + 3
	// PoolSize is how many of them are for reads.
	PoolSize = 5

	oldestVersion = 14
	adminTimeout  = 30 * time.Second
	// epochOf reads the epoch of the role $1 from its comment, which changes in one transaction with its password.
	epochOf = "SELECT coalesce(substring(shobj_description(oid, 'pg_authid') FROM '[0-9]+$')::bigint, 0) FROM pg_roles WHERE rolname = "
)

// admins bounds a process's connections as the operator's role.
var admins = make(chan struct{}, 4)

func (s Server) asAdmin(ctx context.Context, use func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	select {
	case admins <- struct{}{}:
		defer func() { <-admins }()
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
	}
	var conn *pgx.Conn
	config, err := s.config()
	if err == nil {
		conn, err = pgx.ConnectConfig(ctx, config)
	}
	if err == nil {
		defer conn.Close(ctx)
		err = use(ctx, conn)
	}
	if err != nil && !errors.Is(err, ErrMissing) && !errors.Is(err, ErrFenced) {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return err
}

// Check returns what the server is, or why Slipway cannot use it.
func (s Server) Check(ctx context.Context) (finding string, err error) {
	err = s.asAdmin(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		var (
			version, connections int
			entitled, durable    bool
		)
		const ask = `SELECT current_setting('server_version_num')::int / 10000, current_setting('max_connections')::int,
			rolsuper OR (rolcreatedb AND rolcreaterole), current_setting('fsync')::bool FROM pg_roles WHERE rolname = current_user`
		err := conn.QueryRow(ctx, ask).Scan(&version, &connections, &entitled, &durable)
		switch finding = fmt.Sprintf("version %d, with connections for at least %d awake clusters", version, connections/MaxConnections); {
		case err != nil:
		case version < oldestVersion:
			err = fmt.Errorf("it is version %d: use %d or later", version, oldestVersion)
		case !entitled:
			err = fmt.Errorf("run ALTER ROLE %s CREATEDB CREATEROLE", pgx.Identifier{conn.Config().User}.Sanitize())
		case !durable:
			err = errors.New("a power cut would damage its data: set fsync = on")
		}
		if err == nil {
			err = CheckWritable(ctx, conn)
		}
		return err
	})
	return finding, err
}

// Create makes what is missing of a cluster's role and database. Nobody can log in before a Fence.
func (s Server) Create(ctx context.Context, id state.ID) error {
	return s.asAdmin(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		name := Name(id)
		for _, statement := range []string{
			fmt.Sprintf("CREATE ROLE %s CONNECTION LIMIT %d", name, MaxConnections),
			"GRANT " + name + " TO CURRENT_USER", // to give it a database, and to end its sessions
			// Closed until the next step: a new database is open to every role.
			"CREATE DATABASE " + name + " OWNER " + name + " TEMPLATE template0 ENCODING 'UTF8' LOCALE 'C' ALLOW_CONNECTIONS false",
			"REVOKE ALL ON DATABASE " + name + " FROM PUBLIC; ALTER DATABASE " + name + " ALLOW_CONNECTIONS true",
		} {
			if _, err := conn.Exec(ctx, statement); err != nil && Code(err) != pgerrcode.DuplicateObject && Code(err) != pgerrcode.DuplicateDatabase {
				return err
			}
		}
		return nil
	})
}

// Epoch returns that of the last Fence, or ErrMissing.
func (s Server) Epoch(ctx context.Context, id state.ID) (epoch int64, err error) {
	err = s.asAdmin(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		err := conn.QueryRow(ctx, epochOf+"$1 AND EXISTS (SELECT FROM pg_database WHERE datname = $1)", Name(id)).Scan(&epoch)
		if errors.Is(err, pgx.ErrNoRows) {
			return ErrMissing
		}
		return err
	})
	return epoch, err
}

// Fence returns a new login, when no session of an earlier one is left. With an epoch that is older than the
// last, it changes nothing and returns ErrFenced.
func (s Server) Fence(ctx context.Context, id state.ID, epoch int64) (*state.DatabaseLogin, error) {
	login := &state.DatabaseLogin{Cluster: id, Epoch: epoch, Password: rand.Text() + rand.Text()}
	secret, err := verifier(login.Password)
	if err != nil {
		return nil, err
	}
	// One statement, so that a host that freezes holds no lock. ALTER ROLE comes first: of two at once, one fails.
	change := fmt.Sprintf(`DO $fence$ BEGIN
		ALTER ROLE %[1]s LOGIN PASSWORD '%[2]s';
		IF (%[3]s'%[1]s') > %[4]d THEN RAISE 'a later host has the cluster'; END IF;
		COMMENT ON ROLE %[1]s IS 'a Slipway cluster, at epoch %[4]d';
		PERFORM set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
		END $fence$`, Name(id), secret, epochOf, epoch)
	return login, s.asAdmin(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		switch _, err := conn.Exec(ctx, change); {
		case Code(err) == pgerrcode.RaiseException:
			return ErrFenced
		case Code(err) == pgerrcode.UndefinedObject:
			return ErrMissing
		case err != nil:
			return err
		}
		return endSessions(ctx, conn, id)
	})
}

// endSessions asks again after it has ended any: pg_terminate_backend is false both for a session that has
// gone by itself, and for one that is still there.
func endSessions(ctx context.Context, conn *pgx.Conn, id state.ID) error {
	for {
		ended, err := conn.Exec(ctx, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1", Name(id))
		if err != nil || ended.RowsAffected() == 0 {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// verifier returns a password as SCRAM stores it, so that the server's log cannot show the password itself.
func verifier(password string) (string, error) {
	const rounds = 4096
	salt := []byte(rand.Text())
	salted, err := pbkdf2.Key(sha256.New, password, salt, rounds, sha256.Size)
	keyed := func(text string) []byte {
		mac := hmac.New(sha256.New, salted)
		mac.Write([]byte(text))
		return mac.Sum(nil)
	}
	stored, encode := sha256.Sum256(keyed("Client Key")), base64.StdEncoding.EncodeToString
	return fmt.Sprintf("SCRAM-SHA-256$%d:%s$%s:%s", rounds, encode(salt), encode(stored[:]), encode(keyed("Server Key"))), err
}

// Drop removes a cluster's database and role, unless a host has taken them at a later epoch.
func (s Server) Drop(ctx context.Context, id state.ID, epoch int64) error {
	if _, err := s.Fence(ctx, id, epoch); errors.Is(err, ErrMissing) {
		return nil
	} else if err != nil {
		return err
	}
	return s.asAdmin(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		// Not WITH (FORCE), which fails on a session of autovacuum's.
		_, err := conn.Exec(ctx, "DROP DATABASE IF EXISTS "+Name(id))
		if err == nil {
			_, err = conn.Exec(ctx, "DROP ROLE IF EXISTS "+Name(id))
		}
		return err
	})
}
