package hosterror

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

func TestATenantLearnsTheCauseButNoPath(t *testing.T) {
	diskFull := Wrap("start k3s", &os.PathError{Op: "write", Path: "/var/lib/secret", Err: syscall.ENOSPC})
	require.True(t, Is(fmt.Errorf("wrapped: %w", diskFull)))
	state, message := Describe(diskFull)
	require.Equal(t, keeperlink.Failed, state)
	require.Equal(t,
		"the host could not start k3s (no space left on device): ask its operator to read the keeper's log", message)

	state, _ = Describe(Wrap("open", fmt.Errorf("x: %w", datastore.ErrMissing)))
	require.Equal(t, keeperlink.DataMissing, state)

	badFlag := errors.New("k3s ended: bad flag")
	require.False(t, Is(badFlag))
	_, message = Describe(badFlag)
	require.Equal(t, "k3s ended: bad flag", message)
}
