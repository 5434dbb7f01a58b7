// Package nodepools gives clusters the machines that their NodePools and their pods ask for.
//
// What it knows of a machine is in the host's state, from before the driver is asked for it until after it
// has been destroyed. A NodeClaim only shows that. A machine that the driver has and the state does not is
// destroyed, so none leaks, wherever the provider is killed.
package nodepools

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/nodes/classes"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/trigger"
)

// Class is one of the operator's, with its driver.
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
	// Emptied hears that a Cluster's last machine has gone.
	Emptied func(kcpwatch.Key)
}

// View is a cluster as its own reconciler last saw it.
type View struct {
	Record *state.Cluster
	Keeper keeperlink.Status
	// NoRoute says why the cluster has no node route, if it needs one.
	NoRoute error
}

// answers reports whether the cluster can be asked, and joined.
func (v View) answers() bool {
	return v.Record != nil && v.Record.Power != v1alpha1.PowerOff && v.Keeper.State == keeperlink.Ready && v.Keeper.Addons.Joinable
}

func (v View) isOff() bool { return v.Record != nil && v.Record.Power == v1alpha1.PowerOff }

// Controller runs a fleet for each Cluster that has a pool or a machine.
type Controller struct {
	config   Config
	keepers  keepers
	ledger   *ledger
	sweepers map[string]*sweeper

	mu sync.Mutex
	// start is nil while the Controller does not run.
	start  func(*fleet)
	fleets map[kcpwatch.Key]*fleet
	views  map[kcpwatch.Key]View
}

// NewController returns a Controller that hears from config.KCP.
func NewController(config Config) (*Controller, error) {
	ledger, err := openLedger(config.Keepers.Dir)
	if err != nil {
		return nil, err
	}
	c := &Controller{config: config, keepers: config.Keepers, ledger: ledger, sweepers: map[string]*sweeper{}, fleets: map[kcpwatch.Key]*fleet{}, views: map[kcpwatch.Key]View{}}
	for _, class := range config.Classes {
		c.sweepers[class.Name] = &sweeper{Controller: c, class: class, due: trigger.New()}
	}
	config.KCP.AddHandler(kcpwatch.Handler{ClusterChanged: c.clusterChanged, AllChanged: c.nudgeAll})
	config.Policies.Register(policies.Nodes, c.counted)
	if config.Hosts.MultiHost() {
		ledger.shared = hosts.SharedRecords[state.Machine](config.Hosts, "machine", c.hear)
	}
	return c, nil
}

// Run returns when ctx ends. It leaves the machines running.
func (c *Controller) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for _, s := range c.sweepers {
		running.Go(func() { s.run(ctx) })
	}
	c.mu.Lock()
	c.start = func(f *fleet) { running.Go(func() { f.run(ctx) }) }
	for _, f := range c.fleets {
		c.start(f)
	}
	c.mu.Unlock()
	c.nudgeAll()
	<-ctx.Done()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.start = nil
}

// Classes returns the node classes as users see them.
func (c *Controller) Classes() (shown []v1alpha1.CatalogNodeClass) {
	for _, class := range c.config.Classes {
		shown = append(shown, v1alpha1.CatalogNodeClass{Name: class.Name, CPU: class.CPU, Memory: class.Memory, Zones: class.Zones, MaxMachines: int64(class.MaxMachines)})
	}
	return shown
}

func (c *Controller) class(name string) *Class {
	if i := slices.IndexFunc(c.config.Classes, func(class Class) bool { return class.Name == name }); i >= 0 {
		return &c.config.Classes[i]
	}
	return nil
}

// Observe takes a cluster's View, or the zero one when it has no node route to speak of.
func (c *Controller) Observe(key kcpwatch.Key, view View) {
	c.mu.Lock()
	before := c.views[key]
	if view.Record == nil {
		delete(c.views, key)
	} else {
		c.views[key] = view
	}
	c.mu.Unlock()
	// One with no pool may still have the Node of a machine that went while it was off.
	c.nudge(key, view.answers() && !before.answers())
}

func (c *Controller) view(key kcpwatch.Key) View {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.views[key]
}

// Remaining returns one of a Cluster's machines, or nil.
func (c *Controller) Remaining(cluster *v1alpha1.Cluster) *state.Machine {
	if left := c.ledger.where(func(m *state.Machine) bool { return m.Owner.UID == string(cluster.UID) }); len(left) > 0 {
		return left[0]
	}
	return nil
}

// nudge has a fleet look again. With start, it makes one if there is none.
func (c *Controller) nudge(key kcpwatch.Key, start bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if f := c.fleets[key]; f != nil {
		f.due.Fire()
	} else if start {
		c.fleets[key] = newFleet(c, key)
		if c.start != nil {
			c.start(c.fleets[key])
		}
	}
}

// dismiss forgets a fleet that has nothing to do, and reports whether it did. One that has been nudged meanwhile stays.
func (c *Controller) dismiss(f *fleet) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(f.due) > 0 {
		return false
	}
	delete(c.fleets, f.key)
	return true
}

// clusterChanged starts a fleet only for a Cluster that has a pool or a claim.
func (c *Controller) clusterChanged(key kcpwatch.Key) {
	objects := c.config.KCP.Cache.Nodes(key)
	c.nudge(key, len(objects.Pools)+len(objects.Claims) > 0)
}

// nudgeAll nudges the fleet of each name that has a pool, a claim, a token or a machine.
func (c *Controller) nudgeAll() {
	for _, key := range c.config.KCP.Cache.KeysWithNodes() {
		c.nudge(key, true)
	}
	for _, m := range c.ledger.all() {
		c.nudge(keyOf(m), true)
	}
}

func keyOf(m *state.Machine) kcpwatch.Key {
	return kcpwatch.Key{LogicalCluster: logicalcluster.Name(m.Owner.LogicalCluster), Name: m.Owner.Name}
}

func logFor(m *state.Machine) *slog.Logger {
	return slog.With(m.Owner.LogAttr(), "machine", m.Name)
}
