// Package reconcile has the errors by which a step of a reconciler says why it cannot go on. Each carries the reason
// and the message for a condition, and decides what the work queue does next:
//
//	Stalled   someone has to change something      not retried          not logged
//	Waiting   an event will requeue the object     not retried          not logged
//	Polling   no event will, so look again         retried, backoff     not logged
//	Failed    something went wrong                 retried, backoff     logged
//
// Any other error counts as Failed, with no reason. Errors that are joined are retried or logged if one of them is.
package reconcile

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/provider/internal/conditions"
)

// StalledError means that retrying is useless until the user or the operator changes something.
type StalledError struct{ conditions.State }

func (e *StalledError) Error() string { return e.Message }

// WaitingError means that the step depends on something that is expected to happen.
type WaitingError struct {
	conditions.State
	// Poll is true if no event will requeue the object.
	Poll bool
}

func (e *WaitingError) Error() string { return e.Message }

// FailedError is a failure with a message for the tenant. Err, which may name the host's paths, is only for the log.
type FailedError struct {
	conditions.State
	Err error
}

func (e *FailedError) Error() string { return e.Err.Error() }
func (e *FailedError) Unwrap() error { return e.Err }

// ErrRetry asks for a retry, and changes no condition.
var ErrRetry = Polling("", "retry")

// Stalled returns a StalledError.
func Stalled(reason, format string, args ...any) error {
	return &StalledError{conditions.New(reason, format, args...)}
}

// Waiting returns a WaitingError that is not retried, because an event will requeue the object.
func Waiting(reason, format string, args ...any) error {
	return &WaitingError{State: conditions.New(reason, format, args...)}
}

// Polling returns a WaitingError that is retried with backoff, because no event will requeue the object.
func Polling(reason, format string, args ...any) error {
	return &WaitingError{State: conditions.New(reason, format, args...), Poll: true}
}

// Failed returns a FailedError.
func Failed(err error, reason, format string, args ...any) error {
	return &FailedError{conditions.New(reason, format, args...), err}
}

// StateOf returns the first reason and message that err carries, or the zero State.
func StateOf(err error) conditions.State {
	for _, cause := range causes(err) {
		var state conditions.State
		switch cause := cause.(type) { //nolint:errorlint // causes has unwrapped it
		case *StalledError:
			state = cause.State
		case *WaitingError:
			state = cause.State
		case *FailedError:
			state = cause.State
		}
		if state.Reason != "" {
			return state
		}
	}
	return conditions.State{}
}

// NeedsRetry reports whether the object has to be requeued with backoff.
func NeedsRetry(err error) bool {
	return slices.ContainsFunc(causes(err), func(cause error) bool {
		if waiting, ok := cause.(*WaitingError); ok { //nolint:errorlint // causes has unwrapped it
			return waiting.Poll
		}
		return !isExpected(cause)
	})
}

// IsFailure reports whether err belongs in the log. A conflict or a cancellation is routine, and does not.
func IsFailure(err error) bool {
	return slices.ContainsFunc(causes(err), func(cause error) bool {
		return !isExpected(cause) && !apierrors.IsConflict(cause) && !errors.Is(cause, context.Canceled)
	})
}

func isExpected(cause error) bool {
	switch cause.(type) { //nolint:errorlint // causes has unwrapped it
	case *StalledError, *WaitingError:
		return true
	}
	return false
}

// causes unwraps err down to this package's errors, and to those that wrap nothing.
func causes(err error) (all []error) {
	switch err := err.(type) { //nolint:errorlint // this is the unwrapping
	case nil:
		return nil
	case *FailedError:
	case interface{ Unwrap() []error }:
		for _, one := range err.Unwrap() {
			all = append(all, causes(one)...)
		}
	case interface{ Unwrap() error }:
		all = causes(err.Unwrap())
	}
	if all == nil {
		return []error{err}
	}
	return all
}
