package vaults

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/secrets/vaultserver"
)

func TestASupervisedServerIsStartingOnlyUntilItHasServed(t *testing.T) {
	var unsealErr error
	var reported []error
	server := &fakeServer{calls: map[string]int{}}
	monitor := &serverMonitor{
		connect:  func() (serverClient, error) { return server, nil },
		unseal:   func(context.Context) error { return unsealErr },
		onChange: func(next *serverState) { reported = append(reported, next.err) },
	}
	for _, step := range []struct {
		name      string
		unsealErr error
		failing   []string
		// reported is empty if the state does not change.
		reported []error
		interval time.Duration
	}{
		{"first start", vaultserver.ErrStarting, nil, []error{errStarting}, startingInterval},
		{"still starting", vaultserver.ErrStarting, nil, nil, startingInterval},
		{"unsealed", nil, nil, []error{nil}, checkInterval},
		{"a healthy server is not unsealed again", io.EOF, nil, nil, checkInterval},
		{"crashed", nil, []string{"Health"}, []error{errUnavailable}, checkInterval},
		{"restarting", vaultserver.ErrStarting, nil, nil, startingInterval},
		{"back, but not prepared", nil, []string{"Prepare"}, nil, checkInterval},
		{"back", nil, nil, []error{nil}, checkInterval},
	} {
		reported = nil
		unsealErr, server.failing = step.unsealErr, step.failing
		require.Equal(t, step.interval, monitor.check(t.Context()), step.name)
		require.Equal(t, step.reported, reported, step.name)
	}
	require.Equal(t, 2, monitor.current.epoch)
}
