package postgres

import (
	"context"
	"io"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
)

func TestClassify(t *testing.T) {
	for cause, want := range map[error]error{
		&pgconn.PgError{Code: pgerrcode.InvalidPassword}:        ErrFenced,
		&pgconn.PgError{Code: pgerrcode.InvalidCatalogName}:     ErrMissing,
		&pgconn.PgError{Code: pgerrcode.UndefinedTable}:         ErrMissing,
		&pgconn.PgError{Code: pgerrcode.DiskFull}:               ErrFull,
		&pgconn.PgError{Code: pgerrcode.ReadOnlySQLTransaction}: ErrReadOnly,
		&pgconn.PgError{Code: pgerrcode.AdminShutdown}:          ErrUnavailable,
		&net.OpError{Op: "read", Err: syscall.ECONNRESET}:       ErrUnavailable,
		io.ErrUnexpectedEOF:      ErrUnavailable,
		context.DeadlineExceeded: ErrUnavailable,
	} {
		require.ErrorIs(t, Classify(cause), want)
		require.ErrorIs(t, Classify(cause), cause)
	}
	for _, unrelated := range []error{nil, context.Canceled, ErrFenced, &os.PathError{Err: syscall.ENOSPC}} {
		require.Equal(t, unrelated, Classify(unrelated))
	}
}
