package plugin

import (
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/client/uservault"
)

func TestUndeleteRefusesAVersionThatIsNotDeleted(t *testing.T) {
	versions := []uservault.Version{
		{Number: 2, State: uservault.Deleted}, {Number: 3, State: uservault.Deleted}, {Number: 4},
	}
	_, err := newUndeleteChange().selectVersions("app/db", versions)
	require.ErrorContains(t, err, "secret undelete app/db --version 3")
	_, err = newUndeleteChange().selectVersions("app/db", versions[2:])
	require.ErrorContains(t, err, "has no deleted version")
	selected, err := newUndeleteChange().selectVersions("app/db", versions[:2])
	require.NoError(t, err)
	require.Equal(t, []int{3}, selected)
}
