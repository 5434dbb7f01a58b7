package plugin

import (
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/client/uservault"
)

func TestUndeleteRefusesAVersionThatIsNotDeleted(t *testing.T) {
	kept := []uservault.Version{{Number: 2, State: uservault.Deleted}, {Number: 3, State: uservault.Deleted}, {Number: 4}}
	_, err := newUndelete().choose("app/db", kept)
	require.ErrorContains(t, err, "secret undelete app/db --version 3")
	_, err = newUndelete().choose("app/db", kept[2:])
	require.ErrorContains(t, err, "has no deleted version")
	chosen, err := newUndelete().choose("app/db", kept[:2])
	require.NoError(t, err)
	require.Equal(t, []int{3}, chosen)
}
