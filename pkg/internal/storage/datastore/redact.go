package datastore

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

// outageError is what the sandbox, and so a tenant, is told about an unusable PostgreSQL server. It hides the driver's
// error, which contains the server's address.
type outageError struct{ error }

func (e outageError) Error() string              { return postgres.TenantMessage(e.error) }
func (e outageError) Unwrap() error              { return e.error }
func (e outageError) GRPCStatus() *status.Status { return status.New(codes.Unavailable, e.Error()) }

func redact(err error) error {
	if err := postgres.Classify(err); postgres.IsClassified(err) {
		return outageError{err}
	}
	return err
}

// redactor keeps the details of errors from the sandbox. kine has already logged the full error of a write.
type redactor struct {
	onPostgres bool
	health     *health
}

func (s *Store) redactor() redactor {
	_, onPostgres := s.source.(postgresSource)
	return redactor{onPostgres, &s.health}
}

// call serves a request, and returns an error that is safe to show to the sandbox.
func (r redactor) call(ctx context.Context, serve func(context.Context) error) error {
	if !r.onPostgres {
		err := serve(ctx)
		r.health.observe(err)
		return err
	}
	var cause error
	switch err := serve(context.WithValue(ctx, causeKey{}, &cause)); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	case isRowError(cause):
		return status.Errorf(codes.InvalidArgument,
			"PostgreSQL refuses this key with code %s: the name may be too long, or not UTF-8", postgres.Code(cause))
	case cause != nil:
		return outageError{postgres.Classify(cause)}
	default:
		return redact(err)
	}
}

func (r redactor) unary(
	ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler,
) (response any, err error) {
	err = r.call(ctx, func(ctx context.Context) error {
		response, err = handle(ctx, request)
		return err
	})
	return response, err
}

func (r redactor) stream(
	service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler,
) error {
	return r.call(stream.Context(), func(context.Context) error { return handle(service, stream) })
}
