package keeper

import (
	"context"
	"errors"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

// tenurePatience is how long a request waits for a PostgreSQL server that is away.
const tenurePatience = 10 * time.Second

const movingAway = "the cluster is moving to another host: try again"

// awaitTenure refuses a request unless no other host can be serving the cluster.
func (k *keeper) awaitTenure(ctx context.Context) *apierrors.StatusError {
	if k.tenure == nil || k.tenure.Holds() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, tenurePatience)
	defer cancel()
	if err := k.tenure.Await(ctx); errors.Is(err, postgres.ErrFenced) {
		return apierrors.NewServiceUnavailable(movingAway)
	} else if err != nil {
		return apierrors.NewServiceUnavailable(postgres.Explain(err))
	}
	return nil
}

// awaitFence returns when ctx ends, or the database has been given to another host.
func (k *keeper) awaitFence(ctx context.Context) {
	var fenced <-chan struct{}
	if k.tenure != nil {
		fenced = k.tenure.Fenced()
	}
	select {
	case <-ctx.Done():
	case <-fenced:
		slog.Warn("ending, as the database no longer takes this host's login")
	}
}

// pushFiles gives the cluster's database, if it has one, the keeper's files that have changed.
func (s *supervisor) pushFiles() error {
	if s.tenure == nil {
		return nil
	}
	return postgres.Push(context.Background(), s.dir, state.KeeperFiles)
}
