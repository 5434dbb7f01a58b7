package kcpwatch

import (
	"cmp"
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
	"slipway.dev/slipway/pkg/internal/process/trigger"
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
	clusters        lister[v1alpha1.Cluster]
	credentials     lister[v1alpha1.Credential]
	vaults          lister[v1alpha1.Vault]
	catalogs        lister[v1alpha1.Catalog]
	nodePools       lister[v1alpha1.NodePool]
	nodeClaims      lister[v1alpha1.NodeClaim]
	joinTokens      lister[v1alpha1.JoinToken]
	snapshots       lister[v1alpha1.Snapshot]
	deletedClusters lister[v1alpha1.DeletedCluster]
	quotas          lister[v1alpha1.WorkspaceQuota]
	children        lister[Child]
	secrets         lister[corev1.Secret]
	bindings        lister[apisv1alpha1.APIBinding]
	logicalClusters lister[corev1alpha1.LogicalCluster]
}

// newShard returns a shard that does not run yet. It stops when ctx ends.
func newShard(ctx context.Context, w *Watcher, url string) (*shard, error) {
	client, err := w.clientFor(url)
	if err != nil {
		return nil, err
	}
	s := &shard{url: url, client: client, correlator: w.correlator}
	s.allSynced, s.outdated = make(chan struct{}), trigger.New()
	s.addInformers(w)
	// Clusters do not wait for these kinds, which kcp serves only once slipway install has been run after an upgrade.
	required := len(s.informers)
	s.deletedClusters = addInformer(s, kube.DeletedClusters, nil, func(obj metav1.Object) {
		for _, h := range w.handlers {
			if h.DeletedClusterChanged != nil {
				h.DeletedClusterChanged(KeyOf(obj))
			}
		}
	})
	s.quotas = addInformer(s, kube.WorkspaceQuotas, nil, func(obj metav1.Object) {
		for _, h := range w.handlers {
			if h.QuotaChanged != nil {
				h.QuotaChanged(logicalcluster.From(obj))
			}
		}
	})
	// Templates are read from kcp when they are needed. This informer only reports their changes.
	addInformer(s, kube.ClusterTemplates, dropSpec, func(obj metav1.Object) {
		w.TemplateChanged(logicalcluster.From(obj), obj.GetName())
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
		if cache.WaitForCacheSync(s.done, hasSynced[:required]...) {
			slog.Info("watching", "endpoint", url)
			s.synced.Store(true)
			w.EnqueueAll()
		}
		if cache.WaitForCacheSync(s.done, hasSynced...) {
			close(s.allSynced)
			w.EnqueueAll()
		}
	}
	return s, nil
}

// addInformers adds an informer for each required kind, and says what a change of that kind requeues.
func (s *shard) addInformers(w *Watcher) {
	enqueueCluster := func(obj metav1.Object) { w.Enqueue(ClusterOf(obj)) }
	enqueueWorkspace := func(obj metav1.Object) { w.EnqueueWorkspace(logicalcluster.From(obj)) }
	s.clusters = addInformer(s, kube.Clusters, nil, enqueueCluster)
	s.credentials = addInformer(s, kube.Credentials, nil, enqueueCluster)
	s.children = addInformer(s, Children, nil, enqueueCluster)
	s.nodePools = addInformer(s, kube.NodePools, nil, enqueueCluster)
	s.nodeClaims = addInformer(s, kube.NodeClaims, nil, enqueueCluster)
	s.joinTokens = addInformer(s, kube.JoinTokens, nil, enqueueCluster)
	s.logicalClusters = addInformer(s, kube.LogicalClusters, nil, enqueueWorkspace)
	s.vaults = addInformer(s, kube.Vaults, nil, enqueueWorkspace)
	s.catalogs = addInformer(s, kube.Catalogs, nil, enqueueWorkspace)
	s.bindings = addInformer(s, kube.APIBindings, nil, func(obj metav1.Object) {
		for _, listener := range s.onBinding {
			listener.Fire()
		}
		enqueueWorkspace(obj)
	})
	s.secrets = addInformer(s, kube.Secrets, dropForeignData, func(obj metav1.Object) {
		in := logicalcluster.From(obj)
		for _, h := range w.handlers {
			if h.SecretChanged != nil {
				h.SecretChanged(in, v1alpha1.SecretReference{Namespace: obj.GetNamespace(), Name: obj.GetName()})
			}
		}
		if owner := metav1.GetControllerOfNoCopy(obj); owner != nil && owner.Kind == kube.Clusters.Name {
			w.Enqueue(Key{in, owner.Name})
		}
	})
	s.snapshots = addInformer(s, kube.Snapshots, nil, func(obj metav1.Object) {
		enqueueCluster(obj)
		for _, cluster := range s.clusters.list(logicalcluster.From(obj)) {
			if cluster.Spec.From.Snapshot == obj.GetName() || cluster.Spec.Restore.Snapshot == obj.GetName() {
				enqueueCluster(cluster)
			}
		}
	})

	s.bindings.addHandler(func(old, now *apisv1alpha1.APIBinding) {
		if old != nil && now != nil && schemasChanged(old, now) {
			s.outdated.Fire()
		}
	})
	s.clusters.addHandler(func(old, now *v1alpha1.Cluster) {
		if cluster := cmp.Or(now, old); cluster != nil {
			w.Cascades.observeCluster(cluster, now == nil)
		}
	})
	s.secrets.addHandler(func(old, now *corev1.Secret) {
		secret := cmp.Or(now, old, &corev1.Secret{})
		if owner := metav1.GetControllerOfNoCopy(secret); owner != nil {
			w.Cascades.observeSecret(s.clusters.get(logicalcluster.From(secret), "", owner.Name), secret, now == nil)
		}
	})
}

func (w *Watcher) clientFor(url string) (kcpdynamic.ClusterInterface, error) {
	config := rest.CopyConfig(w.config)
	config.Host = url
	return kcpdynamic.NewForConfig(config)
}

// dropSpec also drops the annotations, in which kubectl apply keeps a copy of the spec.
func dropSpec(template *v1alpha1.ClusterTemplate) {
	template.Spec = v1alpha1.ClusterTemplateSpec{}
	template.Annotations = map[string]string{logicalcluster.AnnotationKey: logicalcluster.From(template).String()}
}

// TemplateChanged tells the handlers of a template's change, and requeues the Clusters that name it. in is empty for
// the operator's template, which all workspaces can use.
func (w *Watcher) TemplateChanged(in logicalcluster.Name, name string) {
	for _, h := range w.handlers {
		if h.TemplateChanged != nil {
			h.TemplateChanged(in, name)
		}
	}
	for _, cluster := range w.Cache.Clusters(in) {
		if cluster.Spec.Template != nil && cluster.Spec.Template.Name == name {
			w.Enqueue(KeyOf(cluster))
		}
	}
}

// dropForeignData keeps tenants' own secrets out of the provider's memory. The claim shows the provider every Secret,
// and it has to learn when one that blocks a kubeconfig's name is deleted.
func dropForeignData(secret *corev1.Secret) {
	owner := metav1.GetControllerOf(secret)
	if owner == nil || owner.APIVersion != v1alpha1.SchemeGroupVersion.String() {
		secret.Data = nil
		secret.Annotations = map[string]string{logicalcluster.AnnotationKey: logicalcluster.From(secret).String()}
	}
}
