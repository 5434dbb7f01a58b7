// Package hosterror marks the failures for which the host is to blame, and not the cluster's settings. The text of
// such a failure may contain the host's paths, so a tenant sees only a summary.
package hosterror

import (
	"errors"
	"syscall"

	"slipway.dev/slipway/pkg/internal/health/startcheck"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
)

type hostError struct {
	action string
	err    error
}

func (e hostError) Error() string { return e.action + ": " + e.err.Error() }
func (e hostError) Unwrap() error { return e.err }

// Wrap marks err as the host's failure. The action completes the sentence "the host could not ...".
func Wrap(action string, err error) error { return hostError{action, err} }

// Is reports whether err was marked by Wrap.
func Is(err error) bool { return errors.As(err, &hostError{}) }

// Describe returns the state that any error puts a cluster in, and a message that is safe to show to its tenant.
func Describe(err error) (keeperlink.State, string) {
	if fault := startcheck.Explain(err); fault.State != "" {
		return fault.State, fault.Message
	}
	host, ok := errors.AsType[hostError](err)
	if !ok {
		return keeperlink.Failed, err.Error()
	}
	message := "the host could not " + host.action
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		message += " (" + errno.Error() + ")"
	}
	return keeperlink.Failed, message + ": ask its operator to read the keeper's log"
}
