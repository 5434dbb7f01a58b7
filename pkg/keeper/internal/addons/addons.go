// Package addons applies the objects that a cluster's nodes need. No failure here affects the control plane.
//
// There are two sets. The core objects are Slipway's own, and any change to them is reverted. The baseline holds the
// add-ons, such as CoreDNS. An object of the baseline that the tenant has edited is left alone, until the tenant
// deletes it.
package addons

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/cache"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/nodes/baseline"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/process/trigger"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
	"slipway.dev/slipway/pkg/keeper/internal/metawatch"
)

// resyncInterval is how soon a deleted object of the baseline is applied again.
const resyncInterval = time.Minute

var nodes = corev1.SchemeGroupVersion.WithResource("nodes")

// errPending stands in for the result of the core objects until they have first been reconciled.
var errPending = errors.New("the core objects have not been reconciled yet")

// Config configures Run.
type Config struct {
	Dir       state.ClusterDir
	Desired   *latest.Value[*state.Cluster]
	Clients   managed.Clients
	Discovery discovery.ServerResourcesInterface
	Report    func(keeperlink.Addons)
}

// Run reconciles the add-ons with the cluster's settings until ctx ends.
func Run(ctx context.Context, config Config) {
	a := &applier{clients: config.Clients, discover: config.Discovery.ServerResourcesForGroupVersion, dir: config.Dir}
	for ctx.Err() == nil {
		runUntilChanged(ctx, config, a)
	}
}

// runUntilChanged reconciles the add-ons with the present settings, and returns when those have changed.
func runUntilChanged(ctx context.Context, config Config, a *applier) {
	cluster := config.Desired.Load()
	var running sync.WaitGroup
	defer running.Wait()
	outdated := func(now *state.Cluster) bool { return settingsDiffer(cluster.Nodes, now.Nodes) }
	ctx, cancel := config.Desired.CancelWhen(ctx, outdated, nil)
	defer cancel()

	resync := trigger.New()
	coreResult := latest.New(errPending)
	running.Go(func() {
		a.clients.Reconcile(ctx, coreObjects(cluster.Nodes.Endpoint), func(err error) {
			if !errors.Is(coreResult.Load(), err) {
				coreResult.Set(err)
				resync.Fire()
			}
		})
	})
	if cluster.Nodes.Addons.MetricsServer { // its APIService is applied only while there is a node
		running.Go(func() {
			changed := func(cache.ObjectName, bool) { resync.Fire() }
			metawatch.Watch(ctx, a.clients.Metadata.Resource(nodes), "", changed)
		})
	}

	retries := backoff.Backoff{Max: resyncInterval}
	for ctx.Err() == nil {
		edited, baselineErr := a.applyBaseline(ctx, cluster)
		coreErr, _ := coreResult.Await(ctx, func(err error) bool { return !errors.Is(err, errPending) })
		if ctx.Err() != nil {
			return
		}
		delay := resyncInterval
		if err := cmp.Or(coreErr, baselineErr); err != nil {
			slog.Warn("apply the add-ons", "error", err)
			delay = retries.After(0)
		} else {
			retries.Reset()
		}
		config.Report(statusOf(coreErr, baselineErr, edited))
		select {
		case <-ctx.Done():
		case <-resync:
		case <-time.After(delay):
		}
	}
}

// settingsDiffer reports whether two settings for nodes differ in what the add-ons depend on.
func settingsDiffer(a, b state.Nodes) bool {
	return a.Endpoint != b.Endpoint || a.Manifests != b.Manifests || !reflect.DeepEqual(a.Addons, b.Addons)
}

func statusOf(coreErr, baselineErr error, edited []baseline.Ref) keeperlink.Addons {
	if err := cmp.Or(coreErr, baselineErr); err != nil {
		return keeperlink.Addons{Joinable: coreErr == nil, Reason: v1alpha1.ReasonApplyFailed, Message: err.Error()}
	}
	message := "the cluster has all that its nodes need"
	if len(edited) > 0 {
		message += "; the " + edited[0].String() + " is the tenant's own: delete it to get Slipway's back"
	}
	return keeperlink.Addons{Joinable: true, Reason: v1alpha1.ReasonApplied, Message: message}
}
