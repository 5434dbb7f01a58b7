package placement

import (
	"context"
	"fmt"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// singleHost is the Placer of a host that has every cluster, and writes no Placement.
type singleHost struct {
	Config
	// assigning makes checking the host's count and raising it one step.
	assigning sync.Mutex
}

func (p *singleHost) Holders(in logicalcluster.Name) map[string]policies.Holder {
	holders := map[string]policies.Holder{}
	for _, owner := range p.Host.Store.Owners() {
		if workspace := logicalcluster.Name(owner.LogicalCluster); in.Empty() || workspace == in {
			holders[owner.UID] = policies.Holder{LogicalCluster: workspace}
		}
	}
	return holders
}

func (p *singleHost) Reconcile(ctx context.Context, s *scope.Scope) error {
	return p.ensureDatabase(ctx, s, func(login *state.DatabaseLogin, serverEpoch int64) (int64, error) {
		switch {
		case login == nil:
			return serverEpoch + 1, nil
		case serverEpoch > login.Epoch:
			return 0, fmt.Errorf("%w, such as one that was restored from a backup: "+
				"to take it back, remove database.json in %s", postgres.ErrFenced, s.Dir())
		}
		// The epoch is not raised, because after a crash a later one would look like another host's.
		return login.Epoch, nil
	})
}

func (p *singleHost) Assign(_ context.Context, s *scope.Scope, create func() error) error {
	p.assigning.Lock()
	if !isChosen(s) {
		p.assigning.Unlock()
		return reconcile.ErrRetry
	}
	release := p.Host.Store.Reserve(s.Cluster.UID)
	p.assigning.Unlock() // creating can take long
	defer release()
	return create()
}

func (*singleHost) Get(types.UID) *v1alpha1.Placement                            { return nil }
func (*singleHost) Keys() []kcpwatch.Key                                         { return nil }
func (*singleHost) RaiseEpoch(context.Context, *scope.Scope, int64) error        { return nil }
func (*singleHost) PublishID(context.Context, *scope.Scope) error                { return nil }
func (*singleHost) DeletePlacement(context.Context, *scope.Scope) error          { return nil }
func (*singleHost) DeleteOrphanedPlacements(context.Context, *scope.Scope) error { return nil }
func (*singleHost) DropStaleCopy(context.Context, *state.Cluster) (bool, error)  { return false, nil }
func (*singleHost) DeletedElsewhere(context.Context, *state.Cluster) bool        { return false }
