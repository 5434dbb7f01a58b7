// Package kcpwatch runs the informers on the export's virtual workspace, for every shard of kcp. The controllers read
// tenants' objects from its Cache, and register a Handler to fill their queues.
package kcpwatch

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"sync"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
)

// Key names an object of a cluster-scoped kind.
type Key struct {
	LogicalCluster logicalcluster.Name
	Name           string
}

func (k Key) String() string { return k.LogicalCluster.String() + "|" + k.Name }

// KeyOf returns an object's key.
func KeyOf(obj metav1.Object) Key { return Key{logicalcluster.From(obj), obj.GetName()} }

// KeyOfOwner returns the key of the object that a record on disk belongs to.
func KeyOfOwner(owner state.Owner) Key {
	return Key{logicalcluster.Name(owner.LogicalCluster), owner.Name}
}

// ClusterOf returns the key of the Cluster that an object names, or else its own.
func ClusterOf(obj metav1.Object) Key {
	key := KeyOf(obj)
	switch o := obj.(type) {
	case *v1alpha1.Credential:
		key.Name = o.Spec.ClusterName
	case *v1alpha1.NodePool:
		key.Name = o.Spec.ClusterName
	case *v1alpha1.JoinToken:
		key.Name = o.Spec.ClusterName
	case *v1alpha1.Snapshot:
		key.Name = o.Spec.ClusterName
	case *v1alpha1.NodeClaim:
		key.Name = cmp.Or(o.Status.ClusterName, key.Name)
	}
	return key
}

// Handler is told of changes, from several goroutines. Its functions must not block. Each may be nil.
type Handler struct {
	// ClusterChanged is called for a Cluster, an object that names it, and a child workspace of its name.
	ClusterChanged func(Key)
	// SecretChanged is called for every Secret that the claim shows, not only for Slipway's.
	SecretChanged func(logicalcluster.Name, v1alpha1.SecretReference)
	// WorkspaceChanged is called for a workspace's binding, its path, its Vault and its Catalog.
	WorkspaceChanged func(logicalcluster.Name)
	// DeletedClusterChanged is called for a DeletedCluster.
	DeletedClusterChanged func(Key)
	// QuotaChanged is called for a workspace's WorkspaceQuota.
	QuotaChanged func(logicalcluster.Name)
	// TemplateChanged is called for a ClusterTemplate. The workspace is empty for one of the operator's.
	TemplateChanged func(logicalcluster.Name, string)
	// AllChanged is called when anything may have changed: a shard has synced or been removed, or EnqueueAll was
	// called.
	AllChanged func()
}

// Watcher watches the export's endpoint slice, and runs a set of informers for each endpoint in it.
type Watcher struct {
	Cache    Cache
	Cascades Cascades

	config     *rest.Config
	export     dynamic.Interface
	handlers   []Handler
	correlator *record.EventCorrelator

	// updating is held while the cache's shards are being replaced.
	updating sync.Mutex
}

// New returns a Watcher for the export in the workspace that config leads to.
func New(config *rest.Config) (*Watcher, error) {
	config = rest.CopyConfig(config)
	config.WarningHandler = rest.NoWarnings{} // an older kcp warns of spec.mount
	config.QPS = -1                           // the workers bound the load, and kcp has its own fairness
	export, err := dynamic.NewForConfig(config)
	correlator := record.NewEventCorrelatorWithOptions(record.CorrelatorOptions{BurstSize: eventBurst, QPS: 1})
	return &Watcher{config: config, export: export, correlator: correlator}, err
}

// AddHandler registers a Handler. It must be called before Run.
func (w *Watcher) AddHandler(h Handler) { w.handlers = append(w.handlers, h) }

// Enqueue has every controller reconcile a Cluster again, with the objects that name it.
func (w *Watcher) Enqueue(key Key) {
	for _, h := range w.handlers {
		if h.ClusterChanged != nil {
			h.ClusterChanged(key)
		}
	}
}

// EnqueueWorkspace has every controller reconcile a workspace's objects again.
func (w *Watcher) EnqueueWorkspace(in logicalcluster.Name) {
	for _, h := range w.handlers {
		if h.WorkspaceChanged != nil {
			h.WorkspaceChanged(in)
		}
	}
}

// EnqueueAll has every controller reconcile all of its objects again.
func (w *Watcher) EnqueueAll() {
	for _, h := range w.handlers {
		if h.AllChanged != nil {
			h.AllChanged()
		}
	}
}

// Run watches until ctx ends. It retries while kcp is down, and fails if kcp refuses the provider's token.
func (w *Watcher) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	slice := kube.ExportEndpointSlices.On(w.export)
	_, err := slice.WaitFor(ctx, v1alpha1.ExportName, func(s *apisv1alpha1.APIExportEndpointSlice) (bool, error) {
		if s == nil {
			slog.Warn("the endpoint slice is missing: run slipway install")
			return false, nil
		}
		return false, w.syncShards(ctx, &running, s.Status.APIExportEndpoints)
	})
	if ctx.Err() != nil {
		return nil
	}
	return explainUnauthorized(err)
}

// syncShards starts and stops shards until they match endpoints. A new export may have no endpoint yet.
func (w *Watcher) syncShards(
	ctx context.Context,
	running *sync.WaitGroup,
	endpoints []apisv1alpha1.APIExportEndpoint,
) error {
	w.updating.Lock()
	defer w.updating.Unlock()
	previous, next := w.Cache.loadShards(), shardsByURL{}
	var added []*shard
	for _, endpoint := range endpoints {
		next[endpoint.URL] = previous[endpoint.URL]
		if next[endpoint.URL] != nil {
			continue
		}
		s, err := newShard(ctx, w, endpoint.URL)
		if err != nil {
			return err
		}
		next[endpoint.URL], added = s, append(added, s)
	}
	if previous != nil && maps.Equal(previous, next) {
		return nil
	}
	w.Cache.shards.Store(next)
	for _, s := range added {
		running.Go(func() { w.runShard(ctx, running, s) })
	}
	for url, s := range previous {
		if next[url] == nil {
			s.stop()
		}
	}
	w.EnqueueAll()
	return nil
}

// LogAttr names a Cluster in a log line, whether or not it exists.
func (w *Watcher) LogAttr(key Key) slog.Attr {
	owner := state.Owner{LogicalCluster: key.LogicalCluster.String(), Name: key.Name}
	for _, s := range w.Cache.syncedShards() {
		owner.Workspace = cmp.Or(s.workspace(key.LogicalCluster).Path, owner.Workspace)
	}
	return slog.Group("", owner.LogAttr(), "logicalCluster", owner.LogicalCluster)
}
