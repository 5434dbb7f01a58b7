package nodepools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/machines"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/workload"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

const reconcileTimeout = time.Minute

// scope is one reconciliation of one Cluster's pools and machines.
type scope struct {
	View
	kcpwatch.NodeObjects
	key     kcpwatch.Key
	config  *Config
	store   *machines.Store
	classes map[string]*machines.Class
	worker  *worker

	// now is when the reconciliation began, and requeueAt is the latest time for the next.
	now, requeueAt time.Time
	pools          []*pool
	// admittedPools are sorted by the memory of their classes, because a pod gets a machine of the first that fits it.
	admittedPools []*pool
	// machines are in the order of their creation.
	machines []*machine
	// observed is nil unless the cluster has been listed. listErr is set if a cluster that serves could not be listed.
	observed *workload.State
	listErr  error
}

func (c *Controller) newScope(key kcpwatch.Key, w *worker) *scope {
	now := time.Now()
	s := &scope{
		View: c.view(key), NodeObjects: c.config.KCP.Cache.Nodes(key), key: key,
		config: &c.config, store: c.store, classes: c.classes, worker: w, now: now, requeueAt: now.Add(resyncInterval),
	}
	histories := map[types.UID]*poolHistory{}
	for _, object := range s.Pools {
		histories[object.UID] = cmp.Or(w.pools[object.UID], &poolHistory{firstSeen: now})
		s.pools = append(s.pools, &pool{NodePool: object, poolHistory: histories[object.UID]})
	}
	w.pools = histories
	for _, record := range c.store.List(func(m *state.Machine) bool { return kcpwatch.KeyOfOwner(m.Owner) == key }) {
		s.addMachine(record)
	}
	return s
}

// reconcile runs the phases. An error stops none of the later ones, so machines are destroyed, and each object's status
// is written once at the end, whatever else has failed.
func (s *scope) reconcile(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	defer func() { // a tenant controls all of the input, and the provider serves everyone
		if fault := recover(); fault != nil {
			err = fmt.Errorf("%v: %s", fault, debug.Stack())
		}
	}()

	err = admitPools(ctx, s)
	collectOperations(s)
	observeCluster(ctx, s)
	err = errors.Join(err, s.listErr, reconcileDeletions(ctx, s))
	if s.observed != nil {
		err = errors.Join(err, reconcileNodes(ctx, s))
		syncPhases(s)
		unfitPods := scale(s)
		err = errors.Join(err, recordPodEvents(ctx, s, unfitPods), drainNodes(ctx, s))
		s.worker.client.ReportScaled(ctx, s.observed)
	}
	destroyMachines(s)
	reconcileKeepAwake(s)
	return errors.Join(err, updateNodeClaims(ctx, s), updateNodePools(ctx, s))
}

// observeCluster lists the cluster if it serves, and notes each machine's Node, pods and local volumes.
func observeCluster(ctx context.Context, s *scope) {
	s.worker.connect(s.View)
	if s.isServing() {
		s.observed, s.listErr = s.worker.client.List(ctx, queryOf(s))
	}
	if s.observed == nil {
		return
	}
	for _, m := range s.machines {
		m.node = s.observed.Node(m.Name)
		m.pods, m.podsUnknown = s.observed.PodsOn(m.Name), s.observed.PodsUnknownOn(m.Name)
		if mayHaveJoined(m) {
			recordVolumes(s, m)
		}
	}
}

func queryOf(s *scope) workload.Query {
	query := workload.Query{Outdated: sets.New[string]()}
	for _, m := range s.machines {
		query.Machines = append(query.Machines, m.Machine)
		if isOutdated(m) {
			query.Outdated.Insert(m.Name)
		}
	}
	for _, p := range s.admittedPools {
		query.Templates = append(query.Templates, p.templateNode("new"))
	}
	return query
}

// reconcileKeepAwake keeps a cluster awake while it has a machine, or may need one.
func reconcileKeepAwake(s *scope) {
	mayNeedMachine := func(p *pool) bool {
		mayHavePendingPods := s.observed == nil && !p.wasReady()
		waitsForCapacity := p.isClassFull() || policies.IsRefusal(p.createErr)
		return p.Spec.Min > 0 || waitsForCapacity || mayHavePendingPods
	}
	takesNodes := s.Record != nil && !s.isPoweredOff() && s.Record.Nodes.Endpoint.IsValid()
	if takesNodes &&
		(slices.ContainsFunc(s.admittedPools, mayNeedMachine) || slices.ContainsFunc(s.machines, s.isOfThisCluster)) {
		s.worker.keepClusterAwake(s.Record.ID)
	} else {
		s.worker.keepAwake.stop()
	}
}

// requeueAfter has the next reconciliation begin at most delay after this one did.
func (s *scope) requeueAfter(delay time.Duration) {
	if at := s.now.Add(delay); at.Before(s.requeueAt) {
		s.requeueAt = at
	}
}

// elapsedOrRequeue reports whether duration has elapsed since a time. If it has not, the Cluster is requeued for the
// moment at which it will have.
func (s *scope) elapsedOrRequeue(since time.Time, duration time.Duration) bool {
	left := since.Add(duration).Sub(s.now)
	if left > 0 {
		s.requeueAfter(left)
	}
	return left <= 0
}

// isOfThisCluster is false for a machine that is left from an earlier Cluster of that name. s.Record must be set.
func (s *scope) isOfThisCluster(m *machine) bool { return m.Owner.UID == s.Record.Owner.UID }

func (s *scope) isClusterDeleting() bool {
	return s.Cluster != nil && s.Cluster.DeletionTimestamp != nil
}

// machine returns the machine of a name, or nil.
func (s *scope) machine(name string) *machine {
	return find(s.machines, func(m *machine) bool { return m.Name == name })
}

// find returns the first item that matches, or nil.
func find[T any](items []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i]
	}
	return nil
}

// filter returns a new slice with the items that match.
func filter[T any](items []T, match func(T) bool) (found []T) {
	for _, item := range items {
		if match(item) {
			found = append(found, item)
		}
	}
	return found
}
