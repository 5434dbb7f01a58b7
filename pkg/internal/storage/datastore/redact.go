package datastore

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

// outage is what the sandbox, and so a tenant, is told of a server that cannot be used. The driver's own error has its address.
type outage struct{ error }

func (o outage) Error() string              { return postgres.Explain(o.error) }
func (o outage) Unwrap() error              { return o.error }
func (o outage) GRPCStatus() *status.Status { return status.New(codes.Unavailable, o.Error()) }

func discreet(err error) error {
	if err := postgres.Classify(err); errors.Is(err, postgres.ErrUnavailable) || errors.Is(err, postgres.ErrFenced) || errors.Is(err, postgres.ErrMissing) {
		return outage{err}
	}
	return err
}

// discreetly serves a request, and returns an error that the sandbox may hear. kine logs that of a write first, whole.
func (s *Store) discreetly(ctx context.Context, serve func(context.Context) error) error {
	if _, onPostgres := s.source.(database); !onPostgres {
		err := serve(ctx)
		s.health.observe(err)
		return err
	}
	var cause error
	switch err := serve(context.WithValue(ctx, causeKey{}, &cause)); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	case isOfOneRow(cause):
		return status.Errorf(codes.InvalidArgument, "PostgreSQL refuses this key with code %s: the name may be too long, or not UTF-8", postgres.Code(cause))
	case cause != nil:
		return outage{postgres.Classify(cause)}
	default:
		return discreet(err)
	}
}

func (s *Store) discreetCall(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (answer any, err error) {
	err = s.discreetly(ctx, func(ctx context.Context) error {
		answer, err = handle(ctx, request)
		return err
	})
	return answer, err
}

func (s *Store) discreetStream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return s.discreetly(stream.Context(), func(context.Context) error { return handle(service, stream) })
}
