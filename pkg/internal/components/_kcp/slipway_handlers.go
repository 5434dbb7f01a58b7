// This file is Slipway's, and is compiled into kcp's pkg/informer. The edits in Slipway's
// pkg/internal/components/kcp.go call it.

package informer

import (
	"context"
	"slices"
	"sync"
	"time"

	kcpinformers "github.com/kcp-dev/client-go/informers"

	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/informers"
	corev1informers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
)

// FactoryUntilDone returns a factory whose informers remove the event handlers that were added through them, when ctx
// ends.
func FactoryUntilDone(
	ctx context.Context, factory kcpinformers.ScopedDynamicSharedInformerFactory,
) kcpinformers.ScopedDynamicSharedInformerFactory {
	return trackingFactory{factory, newHandlerSet(ctx)}
}

// QuotasUntilDone is FactoryUntilDone for the informer of ResourceQuotas.
func QuotasUntilDone(
	ctx context.Context, quotas corev1informers.ResourceQuotaInformer,
) corev1informers.ResourceQuotaInformer {
	return trackingQuotaInformer{quotas, newHandlerSet(ctx)}
}

// handlerSet holds the event handlers of one workspace's controller, and removes them when ctx ends.
type handlerSet struct {
	ctx context.Context

	mu       sync.Mutex
	handlers []addedHandler
}

type addedHandler struct {
	informer     cache.SharedInformer
	registration cache.ResourceEventHandlerRegistration
}

func newHandlerSet(ctx context.Context) *handlerSet {
	set := &handlerSet{ctx: ctx}
	context.AfterFunc(ctx, set.removeAll)
	return set
}

func (s *handlerSet) add(handler addedHandler) {
	s.mu.Lock()
	// kcp stops the informer of a kind that has gone. The set must not keep it for as long as the workspace lives.
	s.handlers = slices.DeleteFunc(s.handlers, func(h addedHandler) bool { return h.informer.IsStopped() })
	s.handlers = append(s.handlers, handler)
	s.mu.Unlock()
	if s.ctx.Err() != nil { // the workspace was deleted while its controller was starting
		s.removeAll()
	}
}

func (s *handlerSet) removeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range s.handlers {
		utilruntime.HandleError(h.informer.RemoveEventHandler(h.registration))
	}
	s.handlers = nil
}

// trackingInformer overrides the only method with which the quota controller and the garbage collector add handlers.
type trackingInformer struct {
	cache.SharedIndexInformer
	set *handlerSet
}

func (i trackingInformer) AddEventHandlerWithResyncPeriod(
	handler cache.ResourceEventHandler, period time.Duration,
) (cache.ResourceEventHandlerRegistration, error) {
	registration, err := i.SharedIndexInformer.AddEventHandlerWithResyncPeriod(handler, period)
	if err == nil {
		i.set.add(addedHandler{i.SharedIndexInformer, registration})
	}
	return registration, err
}

type trackingFactory struct {
	kcpinformers.ScopedDynamicSharedInformerFactory
	set *handlerSet
}

func (f trackingFactory) ForResource(resource schema.GroupVersionResource) (informers.GenericInformer, error) {
	generic, err := f.ScopedDynamicSharedInformerFactory.ForResource(resource)
	if err != nil {
		return nil, err
	}
	return trackingGenericInformer{generic, f.set}, nil
}

type trackingGenericInformer struct {
	informers.GenericInformer
	set *handlerSet
}

func (i trackingGenericInformer) Informer() cache.SharedIndexInformer {
	return trackingInformer{i.GenericInformer.Informer(), i.set}
}

type trackingQuotaInformer struct {
	corev1informers.ResourceQuotaInformer
	set *handlerSet
}

func (i trackingQuotaInformer) Informer() cache.SharedIndexInformer {
	return trackingInformer{i.ResourceQuotaInformer.Informer(), i.set}
}
