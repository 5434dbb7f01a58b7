package snapshots

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/records"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

// Barriers makes the deletion or the restore of a cluster wait for the Snapshots that were created before it. A
// Snapshot that an operation waits for gets one more try, and then fails permanently.
//
// Barriers are not stored. After a restart, an operation also waits for the Snapshots that have been created since.
type Barriers struct {
	records *records.Store
	// enqueue has a cluster's Snapshots reconciled.
	enqueue func(kcpwatch.Key)

	// interrupts maps the key of each reconciliation that is talking to the snapshot store to its context.CancelFunc.
	interrupts sync.Map

	mu    sync.Mutex
	byKey map[kcpwatch.Key]barrier
}

type barrier struct {
	operation string
	snapshots sets.Set[types.UID]
}

// Ensure sets up the barrier of an operation on a cluster, and returns the names of the Snapshots that it still waits
// for. operation identifies the deletion or the restore request. The first call for an operation fixes the set of
// Snapshots, so later ones cannot postpone it for ever.
func (b *Barriers) Ensure(
	ctx context.Context, workspace *kcpwatch.Workspace, cluster *v1alpha1.Cluster, operation string,
) (pending []string, err error) {
	key := kcpwatch.KeyOf(cluster)
	previous, next := b.get(key), barrier{operation + "/" + string(cluster.UID), sets.New[types.UID]()}
	isFirstCall := previous.operation != next.operation
	if !isFirstCall && previous.snapshots.Len() == 0 {
		return nil, nil
	}
	all, err := objects.ListLive(ctx, kube.Snapshots.On(workspace.Client))
	if err != nil {
		return nil, err
	}
	for _, object := range all {
		isEarlier := isFirstCall || previous.snapshots.Has(object.UID)
		if isEarlier && targetsCluster(object, cluster) && b.isPending(object) {
			next.snapshots.Insert(object.UID)
			pending = append(pending, object.Name)
		}
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	b.byKey[key] = next
	if len(pending) > 0 {
		if interrupt, found := b.interrupts.Load(key); found {
			interrupt.(context.CancelFunc)()
		}
		b.enqueue(key)
	}
	return pending, nil
}

func (b *Barriers) isPending(object *v1alpha1.Snapshot) bool {
	return object.DeletionTimestamp == nil && !hasFailed(object) && !wasTaken(object) &&
		b.records.ForObject(object) == nil
}

// Remove ends the barrier of a cluster whose operation has finished, or has been cancelled.
func (b *Barriers) Remove(key kcpwatch.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.byKey, key)
}

// IsWaiting reports whether an operation on a cluster waits for Snapshots.
func (b *Barriers) IsWaiting(key kcpwatch.Key) bool { return b.get(key).snapshots.Len() > 0 }

func (b *Barriers) isWaitingFor(key kcpwatch.Key, snapshot types.UID) bool {
	return b.get(key).snapshots.Has(snapshot)
}

func (b *Barriers) get(key kcpwatch.Key) barrier {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.byKey[key]
}

// interruptible returns the context for the part of a reconciliation that may wait for the store. It is cancelled when
// an operation waits for a Snapshot of that cluster, so that the next reconciliation can take that Snapshot first.
func (b *Barriers) interruptible(ctx context.Context, key kcpwatch.Key) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancel(ctx)
	b.interrupts.Store(key, cancel)
	return ctx, func() {
		b.interrupts.Delete(key)
		cancel()
	}
}
