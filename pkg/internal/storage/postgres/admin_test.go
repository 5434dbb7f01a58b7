package postgres

import (
	"context"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/internal/pgtest"
	"slipway.dev/slipway/pkg/internal/process/semaphores"
)

func TestStatementsThatHangForOneWorkspaceHoldUpNoOther(t *testing.T) {
	server := Server(pgtest.Start(t).URLFile(t))
	connected, resume := make(chan struct{}, 8), make(chan struct{})
	var hanging sync.WaitGroup
	defer hanging.Wait()
	defer close(resume)
	for range cap(connected) {
		hanging.Go(func() {
			ctx := semaphores.WithWorkspace(t.Context(), "busy")
			assert.NoError(t, server.asAdmin(ctx, func(context.Context, *pgx.Conn) error {
				connected <- struct{}{}
				<-resume
				return nil
			}))
		})
	}
	for range 4 {
		<-connected
	}
	_, err := server.Check(semaphores.WithWorkspace(t.Context(), "neighbour"))
	require.NoError(t, err)
	require.Empty(t, connected)
}
