// Package nodepools gives clusters the machines that their NodePools and their pods ask for. It does the jobs of the
// cluster autoscaler and of a cloud-controller-manager.
//
// The Controller runs one worker for each Cluster that has a pool or a machine. scope.go lists the phases of a worker's
// reconciliation. A machine's state is its record in package machines, and a NodeClaim only shows that record.
package nodepools

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/nodes/classes"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/process/trigger"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/machines"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/workload"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/fairness"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// Class is one of the operator's node classes, with its driver.
type Class struct {
	classes.Class
	Machines driver.Driver
}

// Config configures a Controller.
type Config struct {
	KCP      *kcpwatch.Watcher
	Hosts    hosts.Registry
	Policies *policies.Controller
	Keepers  keeperlink.Client
	Classes  []Class
	// Retention is how long a restore can be undone.
	Retention time.Duration
	// OnLastMachineGone is called when a Cluster's last machine has gone.
	OnLastMachineGone func(kcpwatch.Key)
}

// View is a cluster as the reconciler of Clusters last saw it.
type View struct {
	Record *state.Cluster
	Keeper keeperlink.Status
	// NodeRouteErr says why the cluster has no node route, if it needs one.
	NodeRouteErr error
}

// isServing reports whether the cluster answers requests, and nodes can join it.
func (v View) isServing() bool {
	return v.Record != nil && !v.isPoweredOff() && v.Keeper.State == keeperlink.Ready && v.Keeper.Addons.Joinable
}

func (v View) isPoweredOff() bool { return v.Record != nil && v.Record.Power == v1alpha1.PowerOff }

// Controller reconciles NodePools and NodeClaims.
type Controller struct {
	config  Config
	keepers workload.Keepers
	store   *machines.Store
	classes map[string]*machines.Class
	// fairness bounds a workspace's share of the provider's memory and processor time, however many clusters it has.
	fairness fairness.Limiter

	mu sync.Mutex
	// startWorker is nil while the Controller does not run.
	startWorker func(kcpwatch.Key, trigger.Trigger)
	// workers holds the trigger of each worker that is running, or that Run has yet to start.
	workers map[kcpwatch.Key]trigger.Trigger
	views   map[kcpwatch.Key]View
}

// NewController returns a Controller that has registered with config's KCP, Hosts and Policies.
func NewController(config Config) (*Controller, error) {
	store, err := machines.Open(config.Keepers.Dir.Machines())
	if err != nil {
		return nil, err
	}
	c := &Controller{
		config: config, keepers: config.Keepers, store: store, classes: map[string]*machines.Class{},
		workers: map[kcpwatch.Key]trigger.Trigger{}, views: map[kcpwatch.Key]View{},
	}
	for _, class := range config.Classes {
		c.classes[class.Name] = machines.NewClass(class.Class, class.Machines, store)
	}
	config.KCP.AddHandler(kcpwatch.Handler{ClusterChanged: c.clusterChanged, AllChanged: c.enqueueAll})
	config.Policies.Register(policies.Nodes, c.policyHolders)
	store.Shared = hosts.SharedRecords[state.Machine](config.Hosts, "machine", c.syncSharedRecord)
	return c, nil
}

// Run runs the workers and the garbage collectors until ctx ends. It leaves the machines running.
func (c *Controller) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for _, class := range c.classes {
		running.Go(func() { class.RunGarbageCollector(ctx, c.enqueueMachine) })
	}

	c.mu.Lock()
	c.startWorker = func(key kcpwatch.Key, enqueued trigger.Trigger) {
		running.Go(func() { c.runWorker(ctx, key, enqueued) })
	}
	for key, enqueued := range c.workers {
		c.startWorker(key, enqueued)
	}
	c.mu.Unlock()
	c.enqueueAll()

	<-ctx.Done()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.startWorker = nil
}

// Classes returns the node classes as users see them.
func (c *Controller) Classes() (shown []v1alpha1.CatalogNodeClass) {
	for _, class := range c.config.Classes {
		shown = append(shown, v1alpha1.CatalogNodeClass{
			Name: class.Name, CPU: class.CPU, Memory: class.Memory, Zones: class.Zones,
			MaxMachines: int64(class.MaxMachines),
		})
	}
	return shown
}

// Observe stores a cluster's View, and enqueues the Cluster. The zero View is for a cluster that needs no node route,
// or does not run here.
func (c *Controller) Observe(key kcpwatch.Key, view View) {
	c.mu.Lock()
	before := c.views[key]
	if view.Record == nil {
		delete(c.views, key)
	} else {
		c.views[key] = view
	}
	c.mu.Unlock()
	// A cluster with no pool may still have the Node of a machine that was destroyed while the cluster was off.
	c.enqueue(key, view.isServing() && !before.isServing())
}

func (c *Controller) view(key kcpwatch.Key) View {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.views[key]
}

// RemainingMachine returns a machine that a Cluster still has, or nil if it has none.
func (c *Controller) RemainingMachine(cluster *v1alpha1.Cluster) *state.Machine {
	return cmp.Or(c.store.List(func(m *state.Machine) bool { return m.Owner.UID == string(cluster.UID) })...)
}

// SyncSharedRecords compares this host's records with those of the other hosts. It is called once those are known.
func (c *Controller) SyncSharedRecords() {
	if c.store.Shared != nil {
		for _, m := range c.store.All() {
			c.syncSharedRecord(m.Name)
		}
	}
}

// syncSharedRecord applies another host's change to a machine.
func (c *Controller) syncSharedRecord(name string) {
	m, err := c.store.Sync(name)
	if err != nil {
		slog.Error("sync a machine's shared record", "machine", name, "error", err)
		time.AfterFunc(resyncInterval, func() { c.syncSharedRecord(name) })
		return
	}
	if m != nil {
		c.enqueueMachine(m)
	}
}

// policyHolders lists the installation's machines, for the limit maxNodes.
func (c *Controller) policyHolders(logicalcluster.Name) map[string]policies.Holder {
	holders := map[string]policies.Holder{}
	for _, m := range c.store.List(machines.Exists) {
		key := kcpwatch.KeyOfOwner(m.Owner)
		holders[m.Name] = policies.Holder{
			LogicalCluster: key.LogicalCluster,
			OnOtherHost:    !c.config.Hosts.OwnsCluster(key),
		}
	}
	return holders
}

// enqueue has a Cluster's worker reconcile again. If there is no worker, it starts one only if mayStart is true.
func (c *Controller) enqueue(key kcpwatch.Key, mayStart bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch enqueued := c.workers[key]; {
	case enqueued != nil:
		enqueued.Fire()
	case mayStart:
		c.workers[key] = trigger.New()
		if c.startWorker != nil {
			c.startWorker(key, c.workers[key])
		}
	}
}

func (c *Controller) enqueueMachine(m *state.Machine) { c.enqueue(kcpwatch.KeyOfOwner(m.Owner), true) }

func (c *Controller) clusterChanged(key kcpwatch.Key) {
	cached := c.config.KCP.Cache.Nodes(key)
	c.enqueue(key, len(cached.Pools)+len(cached.Claims) > 0)
}

// enqueueAll enqueues each Cluster that has a pool, a claim, a token or a machine.
func (c *Controller) enqueueAll() {
	for _, key := range c.config.KCP.Cache.KeysWithNodes() {
		c.enqueue(key, true)
	}
	for _, m := range c.store.All() {
		c.enqueueMachine(m)
	}
}

// tryRemoveWorker forgets a worker that has nothing to do. It returns false if the worker has been enqueued meanwhile.
func (c *Controller) tryRemoveWorker(key kcpwatch.Key) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.workers[key]) > 0 {
		return false
	}
	delete(c.workers, key)
	return true
}
