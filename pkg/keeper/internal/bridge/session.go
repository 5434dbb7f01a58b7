package bridge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/notify"
)

const installing = "giving the cluster the kinds of External Secrets"

// session is the time for which the bridge is on, with one ESO.
type session struct {
	*Bridge
	id     state.ID
	binary string
	// mayBeStuck is signalled when a PushSecret may have become impossible to finalize.
	mayBeStuck chan struct{}

	mu    sync.Mutex
	facts facts
}

// facts are all that the bridge's status is made from.
type facts struct {
	installed bool
	// refused is why an object cannot be written.
	refused error
	// running is true while ESO should run. pids and crashes are by part.
	running bool
	pids    map[string]int
	crashes map[string]error
	store   *metav1.Condition
}

func (f facts) status() keeperlink.Secrets {
	s := keeperlink.Secrets{PIDs: slices.Sorted(maps.Values(f.pids))}
	switch {
	case f.refused != nil:
		s.Reason, s.Message = v1alpha1.ReasonBridgeFailed, f.refused.Error()
	case !f.installed:
		s.Reason, s.Message = v1alpha1.ReasonStarting, installing
	case !f.running:
		s.Reason, s.Message = v1alpha1.ReasonIdle, "the vault answers, and External Secrets starts when it is needed"
	case len(f.crashes) > 0:
		s.Reason, s.Message = v1alpha1.ReasonBridgeFailed, f.crashes[slices.Min(slices.Collect(maps.Keys(f.crashes)))].Error()
	case f.store == nil:
		s.Reason, s.Message = v1alpha1.ReasonStarting, "starting External Secrets"
	case f.store.Status == metav1.ConditionTrue:
		s.Reason, s.Message = v1alpha1.ReasonStoreValid, "External Secrets has validated the ClusterSecretStore "+v1alpha1.WorkspaceStore
	default:
		s.Reason, s.Message = v1alpha1.ReasonStoreInvalid, fmt.Sprintf("%.300s: in the cluster, see kubectl describe clustersecretstore %s", f.store.Message, v1alpha1.WorkspaceStore)
	}
	return s
}

func (s *session) note(change func(*facts)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.facts)
	if before, _ := s.config.Status.Get(); !equality.Semantic.DeepEqual(before, s.facts.status()) {
		s.config.Status.Set(s.facts.status())
	}
}

func (b *Bridge) serve(ctx context.Context, cluster *state.Cluster, keys *state.Keys) {
	b.say(v1alpha1.ReasonStarting, installing)
	var crds []eso.CRD
	if !b.persist(ctx, func() (_ string, err error) {
		if crds, err = eso.ReadCRDs(cluster.Secrets.ESO.CRDs); err != nil {
			slog.Error("read the CRDs of External Secrets", "error", err)
			return v1alpha1.ReasonHostError, errors.New("the host could not read the kinds of External Secrets: ask its operator to read the keeper's log")
		}
		return b.checkAlone(ctx, crds)
	}) {
		return
	}
	s := &session{
		Bridge: b, id: cluster.ID, binary: cluster.Secrets.ESO.Binary, mayBeStuck: make(chan struct{}, 1),
		facts: facts{pids: map[string]int{}, crashes: map[string]error{}},
	}
	var running sync.WaitGroup
	defer b.demand.forgetObjects()
	defer running.Wait()
	running.Go(func() { s.runOnDemand(ctx) })
	watch := sync.OnceFunc(func() {
		s.awaitServed(ctx, crds)
		for _, crd := range crds {
			running.Go(func() { s.watchDemand(ctx, crd) })
		}
		running.Go(func() { s.watchStore(ctx) })
		running.Go(func() { s.releaseStuck(ctx) })
	})
	b.cluster.Keep(ctx, eso.Objects(crds, keys.ServerCA.Cert), func(refused error) {
		watch()
		s.note(func(f *facts) { f.installed, f.refused = true, refused })
	})
}

// checkAlone keeps the bridge from overwriting the kinds of an ESO that the tenant has installed.
func (b *Bridge) checkAlone(ctx context.Context, crds []eso.CRD) (reason string, why error) {
	if _, registered, err := b.cluster.Owns(ctx, eso.Registration); registered || err != nil {
		return v1alpha1.ReasonStarting, err
	}
	for _, crd := range crds {
		exists, ours, err := b.cluster.Owns(ctx, kube.Object{Resource: eso.CRDs, Name: crd.Name()})
		if err != nil {
			return v1alpha1.ReasonStarting, err
		}
		if exists && !ours {
			return v1alpha1.ReasonInstallConflict, fmt.Errorf(
				"the CRD %s is not Slipway's: set spec.secrets.enabled to false to keep your own External Secrets, or remove that with its CRDs", crd.Name())
		}
	}
	return "", nil
}

// awaitServed covers the moment between writing a CRD and its kind being served.
func (s *session) awaitServed(ctx context.Context, crds []eso.CRD) {
	ctx, cancel := context.WithTimeout(ctx, retryInterval)
	defer cancel()
	for _, crd := range crds {
		_ = wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			_, err := s.cluster.Names.Resource(crd.Resource).List(ctx, metav1.ListOptions{Limit: 1})
			return !apierrors.IsNotFound(err), nil
		})
	}
}

func (s *session) watchDemand(ctx context.Context, crd eso.CRD) {
	notify.Each(ctx, s.cluster.Names.Resource(crd.Resource), "", func(name cache.ObjectName, gone bool) {
		s.noteChange(crd, gone)
		if crd.Resource != eso.Store.Resource || name.Name != eso.Store.Name {
			s.demand.object(crd.Name()+"/"+name.String(), !gone)
		}
	})
}

type store struct {
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

func (s *session) watchStore(ctx context.Context) {
	stores := kube.Kind[store]{Resource: eso.Store.Resource, Name: eso.Store.Kind}.On(s.cluster.Objects)
	_, _ = stores.Until(ctx, eso.Store.Name, func(now *store) (bool, error) { // it ends with ctx
		s.note(func(f *facts) {
			f.store = nil
			if now != nil {
				f.store = meta.FindStatusCondition(now.Status.Conditions, "Ready")
			}
		})
		return false, nil
	})
}
