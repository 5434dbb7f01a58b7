// Package kcpwatch keeps a cache of what the export's virtual workspace shows, on every shard.
package kcpwatch

import (
	"cmp"
	"context"
	"errors"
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

// Handler hears of changes, from several goroutines. None of its functions may block, and each may be nil.
type Handler struct {
	// ClusterChanged also hears of an object that names the Cluster, and of a child workspace of its name.
	ClusterChanged func(Key)
	// SecretChanged hears of every Secret that the claim shows, not only of Slipway's.
	SecretChanged func(logicalcluster.Name, v1alpha1.SecretReference)
	// WorkspaceChanged hears of a workspace's binding, its path, its Vault and its Catalog.
	WorkspaceChanged func(logicalcluster.Name)
	// DeletedClusterChanged hears of a workspace's DeletedClusters.
	DeletedClusterChanged func(logicalcluster.Name)
	// AllChanged hears that anything may have: a shard's cache has filled, a shard has left the slice, or
	// TouchAll has been called.
	AllChanged func()
}

// Watcher follows the export's endpoint slice, and runs a set of informers for each endpoint in it.
type Watcher struct {
	Cascades Cascades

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

// HomeClient reads and writes in the workspace that holds the export.
func (w *Watcher) HomeClient() dynamic.Interface { return w.home }

// Touch tells the handlers that a Cluster has to be looked at again.
func (w *Watcher) Touch(key Key) {
	for _, h := range w.handlers {
		if h.ClusterChanged != nil {
			h.ClusterChanged(key)
		}
	}
}

func (w *Watcher) touchSecret(in logicalcluster.Name, ref v1alpha1.SecretReference) {
	for _, h := range w.handlers {
		if h.SecretChanged != nil {
			h.SecretChanged(in, ref)
		}
	}
}

// TouchWorkspace is Touch, for a workspace.
func (w *Watcher) TouchWorkspace(in logicalcluster.Name) {
	for _, h := range w.handlers {
		if h.WorkspaceChanged != nil {
			h.WorkspaceChanged(in)
		}
	}
}

// TouchAll is Touch, for everything.
func (w *Watcher) TouchAll() {
	for _, h := range w.handlers {
		if h.AllChanged != nil {
			h.AllChanged()
		}
	}
}

// Run watches until ctx ends. It rides out a kcp that is away, and fails if kcp refuses its identity.
func (w *Watcher) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	slice := kube.EndpointSlices.On(w.home)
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

// follow starts and stops shards until they match endpoints. An empty list is no fault: a new export may have no endpoint.
func (w *Watcher) follow(ctx context.Context, running *sync.WaitGroup, endpoints []apisv1alpha1.APIExportEndpoint) error {
	w.listing.Lock()
	defer w.listing.Unlock()
	w.mu.RLock()
	previous := w.listed
	w.mu.RUnlock()
	next := map[string]*shard{}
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
	w.TouchAll()
	return nil
}

func (w *Watcher) synced() []*shard {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(w.listed)), func(s *shard) bool { return !s.synced.Load() })
}

// Settled reports whether the cache can be expected to hold what endpoint serves.
func (w *Watcher) Settled(endpoint string) bool {
	return w.settled(endpoint, func(s *shard) bool { return s.synced.Load() })
}

// settled is false until the slice has been read, and true for an endpoint that is not in it.
func (w *Watcher) settled(endpoint string, isSettled func(*shard) bool) bool {
	w.mu.RLock()
	defer w.mu.RUnlock()
	s := w.listed[endpoint]
	return w.listed != nil && (s == nil || isSettled(s))
}

// Filled says which cache has not filled yet, if any.
func (w *Watcher) Filled() error {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if w.listed == nil {
		return errors.New("the export's endpoint slice has not been read yet")
	}
	for url, s := range w.listed {
		if !s.synced.Load() {
			return fmt.Errorf("the objects at %s have not been listed yet", url)
		}
	}
	return nil
}
