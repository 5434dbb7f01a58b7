package kcpwatch

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	kcpdynamic "github.com/kcp-dev/client-go/dynamic"
	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/trigger"
)

// shard holds the informers of one endpoint of the slice.
type shard struct {
	url        string
	client     kcpdynamic.ClusterInterface
	correlator *record.EventCorrelator
	run        func()
	stop       context.CancelFunc
	// synced is true once the required informers have synced, and allSynced is closed once the others have too.
	synced    atomic.Bool
	allSynced chan struct{}
	// done is closed by stop.
	done <-chan struct{}
	// outdated fires when a binding has a new schema. Each of onBinding fires when a binding changes at all.
	outdated  trigger.Trigger
	onBinding []trigger.Trigger

	informers       []cache.SharedIndexInformer
	clusters        store[v1alpha1.Cluster]
	credentials     store[v1alpha1.Credential]
	vaults          store[v1alpha1.Vault]
	catalogs        store[v1alpha1.Catalog]
	pools           store[v1alpha1.NodePool]
	claims          store[v1alpha1.NodeClaim]
	tokens          store[v1alpha1.JoinToken]
	snapshots       store[v1alpha1.Snapshot]
	deleted         store[v1alpha1.DeletedCluster]
	children        store[Child]
	secrets         store[corev1.Secret]
	bindings        store[apisv1alpha1.APIBinding]
	logicalClusters store[corev1alpha1.LogicalCluster]
}

func newShard(ctx context.Context, w *Watcher, url string) (*shard, error) {
	client, err := w.clientFor(url)
	if err != nil {
		return nil, err
	}
	s := &shard{url: url, client: client, correlator: w.correlator, allSynced: make(chan struct{}), outdated: trigger.New()}
	workspaceChanged := func(obj metav1.Object) { w.EnqueueWorkspace(logicalcluster.From(obj)) }
	clusterChanged := func(obj metav1.Object) { w.Enqueue(ClusterOf(obj)) }
	s.clusters = inform(s, kube.Clusters, nil, clusterChanged)
	observe(s, w.Cascades.observeCluster)
	s.credentials = inform(s, kube.Credentials, nil, clusterChanged)
	s.children = inform(s, Children, nil, clusterChanged)
	s.secrets = inform(s, kube.Secrets, dropForeignData, func(obj metav1.Object) {
		w.enqueueSecret(logicalcluster.From(obj), v1alpha1.SecretReference{Namespace: obj.GetNamespace(), Name: obj.GetName()})
		if owner := metav1.GetControllerOfNoCopy(obj); owner != nil && owner.Kind == kube.Clusters.Name {
			w.Enqueue(Key{logicalcluster.From(obj), owner.Name})
		}
	})
	observe(s, func(secret *corev1.Secret, gone bool) {
		if owner := metav1.GetControllerOfNoCopy(secret); owner != nil {
			w.Cascades.observeSecret(s.clusters.get(logicalcluster.From(secret), "", owner.Name), secret, gone)
		}
	})
	s.bindings = inform(s, kube.APIBindings, nil, func(obj metav1.Object) {
		for _, listener := range s.onBinding {
			listener.Fire()
		}
		workspaceChanged(obj)
	})
	_, _ = s.informers[len(s.informers)-1].AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(old, now any) { // it has not been started
		if schemasChanged(old, now) {
			s.outdated.Fire()
		}
	}})
	s.logicalClusters = inform(s, kube.LogicalClusters, nil, workspaceChanged)
	s.vaults = inform(s, kube.Vaults, nil, workspaceChanged)
	s.catalogs = inform(s, kube.Catalogs, nil, workspaceChanged)
	s.pools = inform(s, kube.NodePools, nil, clusterChanged)
	s.claims = inform(s, kube.NodeClaims, nil, clusterChanged)
	s.tokens = inform(s, kube.JoinTokens, nil, clusterChanged)
	s.snapshots = inform(s, kube.Snapshots, nil, func(obj metav1.Object) {
		clusterChanged(obj)
		for _, user := range s.clusters.list(logicalcluster.From(obj)) {
			if user.Spec.From.Snapshot == obj.GetName() || user.Spec.Restore.Snapshot == obj.GetName() {
				clusterChanged(user)
			}
		}
	})
	// Clusters do not wait for this kind, which kcp serves only once slipway install has been run after an upgrade.
	required := len(s.informers)
	s.deleted = inform(s, kube.DeletedClusters, nil, func(obj metav1.Object) {
		for _, h := range w.handlers {
			if h.DeletedClusterChanged != nil {
				h.DeletedClusterChanged(logicalcluster.From(obj))
			}
		}
	})

	ctx, s.stop = context.WithCancel(ctx)
	s.done = ctx.Done()
	s.run = func() {
		var running sync.WaitGroup
		defer running.Wait()
		var hasSynced []cache.InformerSynced
		for _, informer := range s.informers {
			running.Go(func() { informer.RunWithContext(ctx) })
			hasSynced = append(hasSynced, informer.HasSynced)
		}
		if cache.WaitForCacheSync(ctx.Done(), hasSynced[:required]...) {
			slog.Info("watching", "endpoint", url)
			s.synced.Store(true)
			w.EnqueueAll()
		}
		if cache.WaitForCacheSync(ctx.Done(), hasSynced...) {
			close(s.allSynced)
			w.EnqueueAll()
		}
	}
	return s, nil
}

func (w *Watcher) clientFor(url string) (kcpdynamic.ClusterInterface, error) {
	config := rest.CopyConfig(w.config)
	config.Host = url
	return kcpdynamic.NewForConfig(config)
}

// dropForeignData keeps tenants' own secrets out of the provider's memory. The claim shows it all
// of them, and it has to hear when one that stands in a kubeconfig's way goes.
func dropForeignData(secret *corev1.Secret) {
	owner := metav1.GetControllerOf(secret)
	if owner == nil || owner.APIVersion != v1alpha1.SchemeGroupVersion.String() {
		secret.Data = nil
		secret.Annotations = map[string]string{logicalcluster.AnnotationKey: logicalcluster.From(secret).String()}
	}
}
