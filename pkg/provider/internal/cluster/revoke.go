package cluster

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// A revocation needs nothing of kcp, and waits for nothing that does: it comes first in a pass, cuts
// short a pass that is under way, and needs no turn.

func living(credentials []*v1alpha1.Credential) sets.Set[types.UID] {
	uids := sets.New[types.UID]()
	for _, c := range credentials {
		if c.DeletionTimestamp == nil && time.Now().Before(expiryOf(c)) {
			uids.Insert(c.UID)
		}
	}
	return uids
}

// revoke takes off the keeper's list what no living Credential stands for.
func (p *pass) revoke(ctx context.Context) error {
	if p.record == nil || p.object.DeletionTimestamp != nil {
		return nil
	}
	alive, next := living(p.credentials), *p.record
	next.Issued = slices.DeleteFunc(slices.Clone(next.Issued), func(c state.Credential) bool { return !alive.Has(types.UID(c.Series)) })
	return p.update(ctx, &next)
}

// interrupter knows the passes that are under way. The zero value is ready.
type interrupter struct{ passes sync.Map }

type underWay struct {
	living sets.Set[types.UID]
	cancel context.CancelFunc
}

// watch returns a context for a pass, which ends if one of its Credentials is deleted.
func (i *interrupter) watch(ctx context.Context, p *pass) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancel(ctx)
	i.passes.Store(p.key, underWay{living(p.credentials), cancel})
	i.check(p.key, p.config.KCP) // for a deletion since the pass read the cache
	return ctx, func() {
		i.passes.Delete(p.key)
		cancel()
	}
}

func (i *interrupter) check(key kcpwatch.Key, kcp *kcpwatch.Watcher) {
	found, ok := i.passes.Load(key)
	if pass, _ := found.(underWay); ok && len(pass.living) > 0 {
		if _, now, _ := kcp.Cluster(key); !living(now).IsSuperset(pass.living) {
			pass.cancel()
		}
	}
}
