package clusters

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

// revoke takes off the keeper's list what no living Credential stands for, or a Policy does not allow. The rest
// of the pass tells the cluster's database, before it lets a Credential go.
func (p *pass) revoke(ctx context.Context) error {
	if p.record == nil || p.record.Lifecycle == state.Moving {
		return nil
	}
	if p.object.DeletionTimestamp != nil && !p.config.Snapshots.Barriers.IsWaiting(p.key) {
		return nil // the cluster is about to stop, which has to work on a full disk
	}
	allowed := slices.DeleteFunc(slices.Clone(p.credentials), func(c *v1alpha1.Credential) bool {
		return p.limits.RefuseCredential(c.Spec.TTL.Duration) != "" || p.cutoff.Revokes(c.CreationTimestamp.Time)
	})
	alive, next := living(allowed), *p.record
	issued, saved := confirmCredentials(p.records.dir.Cluster(next.ID), next.Issued, allowed)
	next.Issued = slices.DeleteFunc(slices.Clone(issued), func(c state.Credential) bool { return !alive.Has(types.UID(c.Series)) })
	if most, _ := p.limits.CredentialLifetime(); most > 0 {
		next.Credentials = slices.Clone(next.Credentials)
		for i, c := range next.Credentials {
			if end := c.Issued.Add(most); c.Expires.After(end) {
				next.Credentials[i].Expires = end
			}
		}
	}
	if err := p.apply(ctx, &next); err != nil {
		return err
	}
	return saved()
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
		if _, now, _ := kcp.Cache.Cluster(key); !living(now).IsSuperset(pass.living) {
			pass.cancel()
		}
	}
}
