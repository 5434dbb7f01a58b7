package nodepools

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/trigger"
)

const (
	roundTimeout = time.Minute
	// lookInterval is how soon a change that is not watched, as to a budget, is seen.
	lookInterval = 30 * time.Second
	// A fleet rests restFactor times as long as its round took, so that no busy cluster takes the provider.
	restFactor, minRest, maxRest = 3, 50 * time.Millisecond, time.Minute
)

// fleet is the machines of one Cluster. Its goroutine alone touches its fields.
type fleet struct {
	*Controller
	key kcpwatch.Key
	due trigger.Trigger

	link    link
	running sync.WaitGroup
	// calls holds the last call to the driver, by the machine's name.
	calls map[string]*call
	// memories are by the pool's UID.
	memories map[types.UID]*memory
	// unneeded holds since when each machine has not been needed, and successors the machine that is to replace each.
	unneeded   map[string]time.Time
	successors map[string]string
	// fitting holds since when a pod that waits has seemed to fit a machine that takes pods.
	fitting map[types.UID]time.Time
	// told holds what the last Event on a pod has said.
	told map[types.UID]string
}

// memory is what this run of the provider knows of a pool. It is not saved.
type memory struct {
	firstRead time.Time
	// failures counts the tries that have failed, the last at failed. Its failure is forgotten when a machine joins.
	failures int
	failed   time.Time
	failure  string
	// allocatable is what a node of shape turned out to have.
	shape       string
	allocatable corev1.ResourceList
}

func newFleet(c *Controller, key kcpwatch.Key) *fleet {
	return &fleet{
		Controller: c, key: key, due: trigger.New(), calls: map[string]*call{}, memories: map[types.UID]*memory{},
		unneeded: map[string]time.Time{}, successors: map[string]string{},
	}
}

// round is one look at a fleet.
type round struct {
	*fleet
	View
	kcpwatch.NodeObjects
	// life outlasts the round.
	life     context.Context
	now      time.Time
	next     time.Time
	machines []*state.Machine
	pools    []*pool
	// seen is nil unless the cluster has answered, and blind says why if it should have.
	seen  *snapshot
	blind error
	// needed are the machines whose drain has to stop, even if their nodes are still cordoned.
	needed []*state.Machine
	// waiting names the machines that have been deleted, and stay for their local volumes.
	waiting map[string]bool
	// refusals are why the cloud controller could not write a Node, by its name.
	refusals map[string]string
}

func (f *fleet) run(ctx context.Context) {
	defer f.running.Wait()
	ctx, end := context.WithCancel(ctx)
	defer end()
	for pauses := (backoff.Backoff{Max: lookInterval}); ; {
		select {
		case <-f.due:
		default:
		}
		if !f.config.Hosts.OwnsCluster(f.key) { // it is nudged again if that changes
			if f.dismiss(f) {
				return
			}
			continue
		}
		r := &round{fleet: f, View: f.view(f.key), NodeObjects: f.config.KCP.Cache.Nodes(f.key), life: ctx, now: time.Now()}
		r.next = r.now.Add(lookInterval)
		switch err := r.run(ctx); {
		case err == nil:
			pauses.Reset()
			if len(r.Pools)+len(r.Claims)+len(r.machines) == 0 && f.dismiss(f) {
				return
			}
		case ctx.Err() == nil:
			r.wakeAt(time.Now().Add(pauses.After(0)))
			if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
				slog.Warn("look after a cluster's machines", f.config.KCP.LogAttr(f.key), "error", err)
			}
		}
		rest := time.After(min(max(restFactor*time.Since(r.now), minRest), maxRest))
		select {
		case <-ctx.Done():
			return
		case <-f.due:
		case <-time.After(time.Until(r.next)):
		}
		select {
		case <-ctx.Done():
			return
		case <-rest:
		}
	}
}

// wakeAt has the next round come no later than then.
func (r *round) wakeAt(then time.Time) {
	if then.Before(r.next) {
		r.next = then
	}
}

// passed reports whether a time has come. If not, there is a round when it does.
func (r *round) passed(then time.Time) bool {
	if r.now.Before(then) {
		r.wakeAt(then)
		return false
	}
	return true
}

func (r *round) run(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	defer func() { // all that it reads is a tenant's, and the provider is everyone's
		if fault := recover(); fault != nil {
			err = fmt.Errorf("%v: %s", fault, debug.Stack())
		}
	}()
	r.machines = r.ledger.where(func(m *state.Machine) bool { return keyOf(m) == r.key })
	err = r.readPools(ctx)
	r.hearDriver()
	r.link.follow(r)
	if r.answers() {
		r.seen, r.blind = r.link.look(ctx)
	}
	err = errors.Join(err, r.decide(ctx))
	if r.seen != nil {
		_, _ = r.link.scaled(ctx, r.seen.revision) // if this is lost, the cluster may be woken once more
	}
	r.destroy()
	r.link.hold(r, r.needsAwake())
	return errors.Join(err, r.blind, r.writeClaims(ctx), r.writePools(ctx))
}

// decide works out which machines come and go, and drains those that go.
func (r *round) decide(ctx context.Context) error {
	if r.seen == nil {
		return r.doomUnwanted(ctx)
	}
	r.recordVolumes()
	err := errors.Join(r.doomUnwanted(ctx), r.tendNodes(ctx))
	r.judge()
	return errors.Join(err, r.scale(ctx), r.drain(ctx))
}

// needsAwake reports whether the cluster has to be kept awake. That includes a pool that has not been looked at yet, as pods
// may be waiting for it.
func (r *round) needsAwake() bool {
	if r.Record == nil || r.Record.Power == v1alpha1.PowerOff || !r.Record.Nodes.Endpoint.IsValid() {
		return false
	}
	for _, p := range r.pools {
		if p.class != nil && (p.Spec.Min > 0 || p.full || p.limit != "" || (r.seen == nil && !p.looked())) {
			return true
		}
	}
	return slices.ContainsFunc(r.machines, r.isOwn)
}

// isOwn is false for a machine that is left from an earlier Cluster of the same name. It needs a Record.
func (r *round) isOwn(m *state.Machine) bool { return m.Owner.UID == r.Record.Owner.UID }
