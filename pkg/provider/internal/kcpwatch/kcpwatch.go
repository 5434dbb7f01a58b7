// Package kcpwatch keeps a cache of what the export's virtual workspace shows, on every shard.
package kcpwatch

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// Key names an object of a cluster-scoped kind.
type Key struct {
	LogicalCluster logicalcluster.Name
	Name           string
}

func (k Key) String() string { return k.LogicalCluster.String() + "|" + k.Name }

// KeyOf returns an object's key.
func KeyOf(obj metav1.Object) Key { return Key{logicalcluster.From(obj), obj.GetName()} }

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

// Handler hears of changes, from several goroutines. It must not block.
type Handler interface {
	// ClusterChanged is also about an object that names the Cluster, and a workspace of its name.
	ClusterChanged(Key)
	SecretChanged(logicalcluster.Name, v1alpha1.SecretReference)
	// WorkspaceChanged is about a workspace's binding, its path, its Vault or its Catalog.
	WorkspaceChanged(logicalcluster.Name)
	// ShardsChanged says that a shard's cache has filled, or that a shard has left the slice.
	ShardsChanged()
}

// Watcher follows the export's endpoint slice, and runs a set of informers for each endpoint in it.
type Watcher struct {
	config   *rest.Config
	home     dynamic.Interface
	handlers []Handler

	// listing is held by whoever changes listed.
	listing sync.Mutex
	mu      sync.RWMutex
	// listed is nil until the slice has been read.
	listed map[string]*shard
}

// New returns a Watcher for the export in the workspace that config leads to.
func New(config *rest.Config) (*Watcher, error) {
	config = rest.CopyConfig(config)
	config.WarningHandler = rest.NoWarnings{} // an older kcp warns of spec.mount
	config.QPS = -1                           // the workers bound the load, and kcp has its own fairness
	home, err := dynamic.NewForConfig(config)
	return &Watcher{config: config, home: home}, err
}

// Home returns the path of the workspace that holds the export.
func (w *Watcher) Home() string {
	_, path := kube.SplitHost(w.config.Host)
	return path.String()
}

// Notify adds a handler. It must be called before Run.
func (w *Watcher) Notify(h Handler) { w.handlers = append(w.handlers, h) }

func (w *Watcher) each(tell func(Handler)) {
	for _, h := range w.handlers {
		tell(h)
	}
}

// Run watches until ctx ends. It rides out a kcp that is away, and fails if kcp refuses its identity.
func (w *Watcher) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	slice := kube.EndpointSlices.On(w.home)
	if _, err := slice.Get(ctx, v1alpha1.ExportName); err != nil && ctx.Err() == nil {
		slog.Warn("cannot read the endpoint slice yet: check that kcp runs, and that this is the kubeconfig that slipway install wrote", "error", err)
	}
	_, err := slice.Until(ctx, v1alpha1.ExportName, func(s *apisv1alpha1.APIExportEndpointSlice) (bool, error) {
		if s == nil {
			slog.Warn("the endpoint slice is missing: run slipway install")
			return false, nil
		}
		return false, w.follow(ctx, &running, s.Status.APIExportEndpoints)
	})
	if ctx.Err() != nil {
		return nil
	}
	if apierrors.IsUnauthorized(err) {
		return fmt.Errorf("kcp refuses the provider's token: run slipway install for a new kubeconfig: %w", err)
	}
	return err
}

// follow makes the running shards those of endpoints. None is healthy: a new export may have none.
func (w *Watcher) follow(ctx context.Context, running *sync.WaitGroup, endpoints []apisv1alpha1.APIExportEndpoint) error {
	w.listing.Lock()
	defer w.listing.Unlock()
	w.mu.RLock()
	previous := w.listed
	w.mu.RUnlock()
	next := map[string]*shard{}
	var added []*shard
	for _, endpoint := range endpoints {
		if next[endpoint.URL] = previous[endpoint.URL]; next[endpoint.URL] != nil {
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
	w.mu.Lock()
	w.listed = next
	w.mu.Unlock()
	for _, s := range added {
		running.Go(func() { w.keep(ctx, running, s) })
	}
	for url, s := range previous {
		if next[url] == nil {
			s.stop()
		}
	}
	w.each(Handler.ShardsChanged)
	return nil
}

func (w *Watcher) synced() []*shard {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(w.listed)), func(s *shard) bool { return !s.synced.Load() })
}

// Settled reports whether the cache can be expected to hold what endpoint serves.
func (w *Watcher) Settled(endpoint string) bool {
	w.mu.RLock()
	defer w.mu.RUnlock()
	s := w.listed[endpoint]
	return w.listed != nil && (s == nil || s.synced.Load())
}

// Cluster returns a cached Cluster, the Credentials that name it, and their workspace. None may be
// changed. The Cluster is nil if no shard's cache holds it, and so is the workspace if it has neither.
func (w *Watcher) Cluster(key Key) (*v1alpha1.Cluster, []*v1alpha1.Credential, *Workspace) {
	for _, s := range w.synced() {
		cluster := s.clusters.get(key.LogicalCluster, "", key.Name)
		credentials := slices.DeleteFunc(s.credentials.list(key.LogicalCluster), func(c *v1alpha1.Credential) bool { return ClusterOf(c) != key })
		if cluster != nil || len(credentials) > 0 {
			return cluster, credentials, s.workspace(key.LogicalCluster)
		}
	}
	return nil, nil, nil
}

// Credentials returns the cached Credentials of a workspace, or of all when that is empty.
func (w *Watcher) Credentials(in logicalcluster.Name) []*v1alpha1.Credential {
	var all []*v1alpha1.Credential
	for _, s := range w.synced() {
		all = append(all, s.credentials.list(in)...)
	}
	return all
}

// Clusters returns the cached Clusters of a workspace, or of all when that is empty.
func (w *Watcher) Clusters(in logicalcluster.Name) []*v1alpha1.Cluster {
	var all []*v1alpha1.Cluster
	for _, s := range w.synced() {
		all = append(all, s.clusters.list(in)...)
	}
	return all
}
