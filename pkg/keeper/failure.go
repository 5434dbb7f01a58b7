package keeper

import (
	"errors"
	"syscall"

	"slipway.dev/slipway/pkg/internal/health/startcheck"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
)

// hostError is a failure whose full text may name the host's paths.
type hostError struct {
	action string
	err    error
}

func (e hostError) Error() string { return e.action + ": " + e.err.Error() }
func (e hostError) Unwrap() error { return e.err }

// describe says what a tenant may know of why a slot ended.
func describe(err error) (keeperlink.State, string) {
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
