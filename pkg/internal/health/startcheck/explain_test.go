package startcheck

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

func TestATenantIsToldTheFixAndNoPath(t *testing.T) {
	for err, want := range map[error]keeperlink.Fault{
		ErrKeysMissing:      {State: keeperlink.DataMissing, Message: "the keys are missing: " + restoreKeys},
		ErrNoBinary:         {State: keeperlink.Failed, Message: ErrNoBinary.Error() + ": " + runDoctor},
		postgres.ErrMissing: Explain(datastore.ErrMissing),
		postgres.ErrFull: {
			State: keeperlink.DatastoreUnavailable, Message: postgres.TenantMessage(postgres.ErrFull),
		},
		context.Canceled: {},
	} {
		assert.Equal(t, want, Explain(fmt.Errorf("/the/host/path: %w", err)), err)
	}
}
