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
	"strconv"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"slipway.dev/slipway/pkg/internal/process/semaphores"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// MaxConnections is each role's limit: KeeperConnections, and a few for snapshots and backups.
	MaxConnections = KeeperConnections + 4
	// KeeperConnections is the most that a keeper opens: PoolSize, and one each for writes, its FencingLease and its
	// files.
	KeeperConnections = PoolSize + 3
	// PoolSize is the number of a keeper's connections for reads.
	PoolSize = 5

	minVersion   = 14
	adminTimeout = 30 * time.Second
	// selectEpoch is the start of a query for a role's epoch, and has to be followed by the role's name. The epoch is
	// kept in the role's comment, which changes in the same transaction as its password.
	selectEpoch = `SELECT coalesce(substring(shobj_description(oid, 'pg_authid') FROM '[0-9]+$')::bigint, 0)
		FROM pg_roles WHERE rolname = `
)

// adminSemaphore limits how many connections a process has as the operator's role. A call counts for the
// workspace that its context names.
var adminSemaphore = semaphores.NewFair(4)

// asAdmin calls use with a new connection as the operator's role.
func (s Server) asAdmin(ctx context.Context, use func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	release, err := adminSemaphore.Acquire(ctx, semaphores.WorkspaceFrom(ctx))
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	defer release()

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

// Check returns an error if Slipway cannot use the server. summary describes the server for the operator.
func (s Server) Check(ctx context.Context) (summary string, err error) {
	const query = `SELECT current_setting('server_version_num')::int / 10000, current_setting('max_connections')::int,
		rolsuper OR (rolcreatedb AND rolcreaterole), current_setting('fsync')::bool
		FROM pg_roles WHERE rolname = current_user`
	err = s.asAdmin(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		var (
			version, connections int
			privileged, fsync    bool
		)
		if err := conn.QueryRow(ctx, query).Scan(&version, &connections, &privileged, &fsync); err != nil {
			return err
		}
		summary = fmt.Sprintf("version %d, with connections for at least %d awake clusters",
			version, connections/MaxConnections)
		switch {
		case version < minVersion:
			return fmt.Errorf("it is version %d: use %d or later", version, minVersion)
		case !privileged:
			return fmt.Errorf("run ALTER ROLE %s CREATEDB CREATEROLE", pgx.Identifier{conn.Config().User}.Sanitize())
		case !fsync:
			return errors.New("a power cut would damage its data: set fsync = on")
		}
		return CheckWritable(ctx, conn)
	})
	return summary, err
}

// Create creates a cluster's role and database, unless they exist. Nobody can log in before the first Fence.
func (s Server) Create(ctx context.Context, id state.ID) error {
	statements := []string{
		"CREATE ROLE %s CONNECTION LIMIT " + strconv.Itoa(MaxConnections),
		// The operator's role needs this to give the role a database, and to end its sessions.
		"GRANT %s TO CURRENT_USER",
		// A new database is open to every role, so it takes no connections until the next statement.
		"CREATE DATABASE %[1]s OWNER %[1]s TEMPLATE template0 ENCODING 'UTF8' LOCALE 'C' ALLOW_CONNECTIONS false",
		"REVOKE ALL ON DATABASE %[1]s FROM PUBLIC; ALTER DATABASE %[1]s ALLOW_CONNECTIONS true",
	}
	return s.asAdmin(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		for _, statement := range statements {
			_, err := conn.Exec(ctx, fmt.Sprintf(statement, Name(id)))
			exists := Code(err) == pgerrcode.DuplicateObject || Code(err) == pgerrcode.DuplicateDatabase
			if err != nil && !exists {
				return err
			}
		}
		return nil
	})
}

// Epoch returns the epoch of the last Fence, or ErrMissing if the cluster has no database.
func (s Server) Epoch(ctx context.Context, id state.ID) (epoch int64, err error) {
	const query = selectEpoch + "$1 AND EXISTS (SELECT FROM pg_database WHERE datname = $1)"
	err = s.asAdmin(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		err := conn.QueryRow(ctx, query, Name(id)).Scan(&epoch)
		if errors.Is(err, pgx.ErrNoRows) {
			return ErrMissing
		}
		return err
	})
	return epoch, err
}

// Fence gives a cluster's role a new password and epoch, and returns the new login once all earlier sessions have
// ended. If epoch is lower than the role's, Fence changes nothing and returns ErrFenced.
func (s Server) Fence(ctx context.Context, id state.ID, epoch int64) (*state.DatabaseLogin, error) {
	login := &state.DatabaseLogin{Cluster: id, Epoch: epoch, Password: rand.Text() + rand.Text()}
	secret, err := scramVerifier(login.Password)
	if err != nil {
		return nil, err
	}
	// This is a single statement, so that a host that freezes cannot be left holding a lock. ALTER ROLE comes first, so
	// that one of two concurrent calls fails.
	statement := fmt.Sprintf(`DO $fence$ BEGIN
		ALTER ROLE %[1]s LOGIN PASSWORD '%[2]s';
		IF (%[3]s'%[1]s') > %[4]d THEN RAISE 'a later host has the cluster'; END IF;
		COMMENT ON ROLE %[1]s IS 'a Slipway cluster, at epoch %[4]d';
		PERFORM set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
		END $fence$`, Name(id), secret, selectEpoch, epoch)
	return login, s.asAdmin(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		switch _, err := conn.Exec(ctx, statement); {
		case Code(err) == pgerrcode.RaiseException:
			return ErrFenced
		case Code(err) == pgerrcode.UndefinedObject:
			return ErrMissing
		case err != nil:
			return err
		}
		return terminateSessions(ctx, conn, id)
	})
}

// terminateSessions ends all sessions of a cluster's role. It repeats until it finds none, because the result of
// pg_terminate_backend does not say whether a session has ended.
func terminateSessions(ctx context.Context, conn *pgx.Conn, id state.ID) error {
	for {
		ended, err := conn.Exec(ctx, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1",
			Name(id))
		if err != nil || ended.RowsAffected() == 0 {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// scramVerifier returns a password in the form that SCRAM stores, so that the server's log cannot show the password
// itself.
func scramVerifier(password string) (string, error) {
	const iterations = 4096
	salt := []byte(rand.Text())
	salted, err := pbkdf2.Key(sha256.New, password, salt, iterations, sha256.Size)
	sign := func(text string) []byte {
		mac := hmac.New(sha256.New, salted)
		mac.Write([]byte(text))
		return mac.Sum(nil)
	}
	storedKey := sha256.Sum256(sign("Client Key"))
	encode := base64.StdEncoding.EncodeToString
	return fmt.Sprintf("SCRAM-SHA-256$%d:%s$%s:%s",
		iterations, encode(salt), encode(storedKey[:]), encode(sign("Server Key"))), err
}

// Drop removes a cluster's database and role, unless a host has taken them at a later epoch.
func (s Server) Drop(ctx context.Context, id state.ID, epoch int64) error {
	_, err := s.Fence(ctx, id, epoch)
	if errors.Is(err, ErrMissing) {
		return nil
	}
	if err != nil {
		return err
	}
	return s.asAdmin(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		// WITH (FORCE) would fail on a session of autovacuum.
		_, err := conn.Exec(ctx, "DROP DATABASE IF EXISTS "+Name(id))
		if err == nil {
			_, err = conn.Exec(ctx, "DROP ROLE IF EXISTS "+Name(id))
		}
		return err
	})
}
