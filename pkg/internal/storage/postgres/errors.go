package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
)

var (
	// ErrUnavailable means that the server does not respond, or refuses Slipway.
	ErrUnavailable = errors.New("the PostgreSQL server cannot be used")
	// ErrFull means that the server's disk is full. It wraps ErrUnavailable.
	ErrFull = fmt.Errorf("%w: its disk is full", ErrUnavailable)
	// ErrReadOnly means that the server is a standby, or that the database is read-only. It wraps ErrUnavailable.
	ErrReadOnly = fmt.Errorf("%w: it is read-only", ErrUnavailable)
	// ErrFenced means that this host's login to a cluster's database is not the current one.
	ErrFenced = errors.New("the cluster's database has been given to another host")
	// ErrMissing means that the server has no such database.
	ErrMissing = errors.New("the cluster's database is missing")
)

// errorsByCode maps the SQLSTATEs that callers tell apart to their errors. Any other one means ErrUnavailable.
var errorsByCode = map[string]error{
	pgerrcode.InvalidPassword:        ErrFenced,
	pgerrcode.InvalidCatalogName:     ErrMissing,
	pgerrcode.UndefinedTable:         ErrMissing,
	pgerrcode.DiskFull:               ErrFull,
	pgerrcode.ReadOnlySQLTransaction: ErrReadOnly,
}

// Code returns the SQLSTATE of an error from the server, or "" for any other error.
func Code(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// Classify wraps an error of a cluster's own session in one of this package's errors. It returns an error unchanged if
// that does not come from the server or from the connection to it.
func Classify(err error) error {
	if IsClassified(err) || errors.Is(err, context.Canceled) {
		return err
	}
	if code := Code(err); code != "" || isConnectionError(err) {
		return fmt.Errorf("%w: %w", cmp.Or(errorsByCode[code], ErrUnavailable), err)
	}
	return err
}

// IsClassified reports whether err wraps one of this package's errors.
func IsClassified(err error) bool {
	return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrFenced) || errors.Is(err, ErrMissing)
}

func isConnectionError(err error) bool {
	_, isDial := errors.AsType[*pgconn.ConnectError](err)
	_, isSocket := errors.AsType[*net.OpError](err)
	if isDial || isSocket || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, pgconn.ErrConnClosed) {
		return true
	}
	// Every syscall.Errno is a net.Error, even if it comes from a file.
	_, isNet := errors.AsType[net.Error](err)
	_, isErrno := errors.AsType[syscall.Errno](err)
	return isNet && !isErrno
}

// TenantMessage tells a tenant why the server cannot be used, and what to do. It leaves out the driver's own text,
// which names the server.
func TenantMessage(err error) string {
	const server = "the cluster's PostgreSQL server "
	switch err = Classify(err); {
	case errors.Is(err, ErrFull):
		return server + "is full: ask the operator to make room on its disk"
	case errors.Is(err, ErrReadOnly):
		return server + "is read-only: ask the operator to allow writes again, or to point Slipway at the primary"
	}
	return server + "does not answer, or refuses Slipway: if that lasts, ask the operator to run slipway doctor"
}
