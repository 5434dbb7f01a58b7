package snapshots

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

// Barriers keeps the deletion or the restore of a cluster behind the Snapshots that were asked for before it. A
// Snapshot that something waits for gets one more try, and then fails for good.
//
// Nothing of it is stored. After a restart, an operation also waits for the Snapshots that have been created since.
type Barriers struct {
	ledger *ledger
	// enqueue has a cluster's Snapshots reconciled.
	enqueue func(kcpwatch.Key)

	// interrupts holds the context.CancelFunc of each pass that is talking to the store, by its key.
	interrupts sync.Map

	mu    sync.Mutex
	byKey map[kcpwatch.Key]barrier
}

type barrier struct {
	operation string
	snapshots sets.Set[types.UID]
}

// Pending returns the names of the Snapshots that an operation on a cluster still waits for. The first call for an
// operation fixes which those can be, so later Snapshots cannot put it off for ever. operation identifies the
// deletion or the restore request.
func (b *Barriers) Pending(ctx context.Context, workspace *kcpwatch.Workspace, cluster *v1alpha1.Cluster, operation string) ([]string, error) {
	key := kcpwatch.KeyOf(cluster)
	operation += "/" + string(cluster.UID)
	before := b.get(key)
	if before.operation == operation && before.snapshots.Len() == 0 {
		return nil, nil
	}
	all, err := objects.ListLive(ctx, kube.Snapshots.On(workspace.Client))
	if err != nil {
		return nil, err
	}
	var names []string
	now := barrier{operation, sets.New[types.UID]()}
	for _, object := range all {
		isEarlier := before.operation != operation || before.snapshots.Has(object.UID)
		if isEarlier && targetsCluster(object, cluster) && b.isPending(object) {
			now.snapshots.Insert(object.UID)
			names = append(names, object.Name)
		}
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byKey == nil {
		b.byKey = map[kcpwatch.Key]barrier{}
	}
	b.byKey[key] = now
	if len(names) > 0 {
		if interrupt, storing := b.interrupts.Load(key); storing {
			interrupt.(context.CancelFunc)()
		}
		b.enqueue(key)
	}
	return names, nil
}

// interruptible returns the context for the part of a pass that may wait for the store. It ends when an operation waits
// for a Snapshot of that cluster, so that the next pass can take that first.
func (b *Barriers) interruptible(ctx context.Context, key kcpwatch.Key) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancel(ctx)
	b.interrupts.Store(key, cancel)
	return ctx, func() {
		b.interrupts.Delete(key)
		cancel()
	}
}

func (b *Barriers) isPending(object *v1alpha1.Snapshot) bool {
	return object.DeletionTimestamp == nil && !hasFailed(object) && !wasTaken(object) && b.ledger.of(object) == nil
}

// Remove ends the barrier of a cluster whose operation is over, or has been called off.
func (b *Barriers) Remove(key kcpwatch.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.byKey, key)
}

func (b *Barriers) get(key kcpwatch.Key) barrier {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.byKey[key]
}

// IsWaiting reports whether an operation on a cluster waits for Snapshots.
func (b *Barriers) IsWaiting(key kcpwatch.Key) bool { return b.get(key).snapshots.Len() > 0 }

// isWaitingFor reports whether an operation waits for a Snapshot.
func (b *Barriers) isWaitingFor(key kcpwatch.Key, snapshot types.UID) bool {
	return b.get(key).snapshots.Has(snapshot)
}
