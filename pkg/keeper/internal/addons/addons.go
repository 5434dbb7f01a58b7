// Package addons gives a cluster what its nodes need. The objects of Slipway's own are put back when they
// are changed. Those of the baseline are put back only when they are deleted: one that the tenant edits is
// theirs. Nothing that fails here touches the control plane.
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
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
	"slipway.dev/slipway/pkg/keeper/internal/notify"
)

// checkInterval is how soon an add-on's object that was deleted is back.
const checkInterval = time.Minute

var nodes = corev1.SchemeGroupVersion.WithResource("nodes")

// errPending stands for the result of keeping Slipway's own objects, until there is one.
var errPending = errors.New("nothing is known yet")

// Config configures Run.
type Config struct {
	Dir      state.ClusterDir
	Desired  *latest.Value[*state.Cluster]
	AsKeeper *rest.Config
	Report   func(keeperlink.Addons)
}

type addons struct {
	Config
	cluster managed.Cluster
	kinds   discovery.DiscoveryInterface
	// due is signalled to apply the baseline before its next turn.
	due chan struct{}
}

// Run follows the cluster's settings until ctx ends.
func Run(ctx context.Context, config Config) error {
	cluster, clusterErr := managed.Connect(config.AsKeeper)
	kinds, kindsErr := discovery.NewDiscoveryClientForConfig(config.AsKeeper)
	if err := errors.Join(clusterErr, kindsErr); err != nil {
		return err
	}
	a := &addons{Config: config, cluster: cluster, kinds: kinds, due: make(chan struct{}, 1)}
	for ctx.Err() == nil {
		a.follow(ctx)
	}
	return nil
}

func (a *addons) nudge() {
	select {
	case a.due <- struct{}{}:
	default:
	}
}

// follow returns when the settings have changed.
func (a *addons) follow(ctx context.Context) {
	cluster, _ := a.Desired.Get()
	var running sync.WaitGroup
	defer running.Wait()
	ctx, end := context.WithCancel(ctx)
	defer end()
	running.Go(func() {
		defer end()
		_, _ = a.Desired.Await(ctx, func(now *state.Cluster) bool {
			was := cluster.Nodes
			return now.Nodes.Endpoint != was.Endpoint || now.Nodes.Manifests != was.Manifests || !reflect.DeepEqual(now.Nodes.Addons, was.Addons)
		})
	})
	own := latest.New(errPending)
	running.Go(func() {
		a.cluster.Keep(ctx, ownObjects(cluster.Nodes.Endpoint), func(err error) {
			if before, _ := own.Get(); !errors.Is(before, err) {
				own.Set(err)
				a.nudge()
			}
		})
	})
	if cluster.Nodes.Addons.MetricsServer {
		running.Go(func() {
			notify.Each(ctx, a.cluster.Names.Resource(nodes), "", func(cache.ObjectName, bool) { a.nudge() })
		})
	}
	for pauses := (backoff.Backoff{Max: checkInterval}); ctx.Err() == nil; {
		theirs, err := a.applyBaseline(ctx, cluster)
		ownErr, failure := own.Await(ctx, func(err error) bool { return !errors.Is(err, errPending) })
		if failure != nil || ctx.Err() != nil {
			return
		}
		status := keeperlink.Addons{Joinable: ownErr == nil, Reason: v1alpha1.ReasonApplied, Message: "the cluster has all that its nodes need"}
		pause := checkInterval
		if err = cmp.Or(ownErr, err); err != nil {
			slog.Warn("apply the add-ons", "error", err)
			status.Reason, status.Message = v1alpha1.ReasonApplyFailed, err.Error()
			pause = pauses.After(0)
		} else {
			pauses.Reset()
			if theirs != "" {
				status.Message += "; the " + theirs + " is the tenant's own: delete it to get Slipway's back"
			}
		}
		a.Report(status)
		select {
		case <-ctx.Done():
		case <-a.due:
		case <-time.After(pause):
		}
	}
}
