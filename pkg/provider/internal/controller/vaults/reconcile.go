package vaults

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

var refused = &Problem{v1alpha1.ReasonHostError, "the host could not set this up in the vault server: ask its operator to read the provider's log"}

// pass is one reconciliation of one workspace.
type pass struct {
	*Controller
	name   logicalcluster.Name
	memory *memory
	server *health
	// leads is false if the workspace falls to another host. This one then keeps only its own record, and its clusters' logins.
	leads bool
	// object, binding and workspace may be the cache's, and each can be nil.
	object    *v1alpha1.Vault
	binding   *apisv1alpha1.APIBinding
	workspace *kcpwatch.Workspace
	// record is nil while the workspace has nothing in the server.
	record *state.Workspace
}

func (c *Controller) reconcile(ctx context.Context, name logicalcluster.Name) (err error) {
	if !c.config.Hosts.LeaseValid() {
		return nil
	}
	p := &pass{Controller: c, name: name, server: c.health.Load(), leads: c.config.Hosts.OwnsKey(name.String())}
	c.remember(name, func(m *memory) { p.memory = m })
	p.object, p.binding, p.workspace = c.config.KCP.Cache.Vault(name)
	if p.record, err = c.config.Dir.Workspaces().Load(name.String()); err != nil {
		return errors.Join(err, p.conclude(ctx, refused))
	}
	objectErr := p.ensureObject(ctx)
	if err := p.settleEarlierBinding(ctx); err != nil {
		return errors.Join(objectErr, err)
	}
	problem := p.server.problem
	if problem == nil {
		if err = errors.Join(p.ensureEngine(ctx), p.ensureLogins(ctx)); err != nil {
			problem = refused
		}
	}
	err = errors.Join(objectErr, err, p.conclude(ctx, problem))
	if p.record == nil && p.binding == nil {
		c.forget(name)
	}
	return err
}

func (p *pass) bound() bool { return p.binding != nil && p.binding.DeletionTimestamp == nil }

// recordsBinding reports whether the record is that of the binding in the cache.
func (p *pass) recordsBinding() bool {
	return p.record != nil && p.binding != nil && p.record.Binding.UID == string(p.binding.UID)
}

func (p *pass) save(change func(*state.Workspace)) error {
	next := *p.record
	change(&next)
	if equality.Semantic.DeepEqual(&next, p.record) {
		return nil
	}
	if err := p.config.Dir.Workspaces().Save(&next); err != nil {
		return err
	}
	p.record = &next
	return nil
}

// ensureObject lets a deleted Vault go, and makes one where there is none. Its finalizer is there only
// so that the provider sees a binding go in good order.
func (p *pass) ensureObject(ctx context.Context) error {
	if p.workspace == nil || !p.leads {
		return nil
	}
	vaults := kube.Vaults.On(p.workspace.Client)
	if p.object != nil && p.object.DeletionTimestamp != nil {
		return p.finalize(ctx)
	}
	if !p.bound() || (p.object != nil && slices.Contains(p.object.Finalizers, v1alpha1.VaultFinalizer) && (!p.recordsBinding() || !p.record.Released)) {
		return nil
	}
	if lives, err := p.bindingLives(ctx); !lives {
		return err
	}
	// A write even of an object that has the finalizer, to learn that the cache's is the current one.
	var err error
	next := p.object.DeepCopy()
	if next == nil {
		next, err = vaults.Create(ctx, &v1alpha1.Vault{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.VaultName, Finalizers: []string{v1alpha1.VaultFinalizer}}})
	} else {
		next.Finalizers = append(withoutFinalizer(next), v1alpha1.VaultFinalizer)
		next, err = vaults.Update(ctx, next)
	}
	if apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) { // the cache lags, or kcp does not serve the kind yet
		return errWaiting
	} else if err != nil {
		return fmt.Errorf("write the Vault: %w", err)
	}
	p.object = next
	if !p.recordsBinding() {
		return nil
	}
	// If the binding is deleted after this read, kcp finds the object, and finalizes it.
	if lives, err := p.bindingLives(ctx); !lives {
		return err
	}
	return p.save(func(w *state.Workspace) { w.Released = false })
}

func (p *pass) finalize(ctx context.Context) error {
	// While another finalizer holds it, no new one can be made, and the data would stay released.
	if p.bound() && len(withoutFinalizer(p.object.DeepCopy())) > 0 {
		return nil
	}
	next := p.object.DeepCopy()
	p.object = nil
	if !slices.Contains(next.Finalizers, v1alpha1.VaultFinalizer) {
		return nil
	}
	if p.recordsBinding() || (p.record != nil && p.binding == nil && !p.record.Unbound) {
		if err := p.save(func(w *state.Workspace) { w.Released = true }); err != nil {
			return err
		}
	}
	next.Finalizers = withoutFinalizer(next)
	if _, err := kube.Vaults.On(p.workspace.Client).Update(ctx, next); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func withoutFinalizer(v *v1alpha1.Vault) []string {
	return slices.DeleteFunc(v.Finalizers, func(f string) bool { return f == v1alpha1.VaultFinalizer })
}

// ensureEngine makes the workspace's secrets engine, or gives an orphaned one to its next binding.
func (p *pass) ensureEngine(ctx context.Context) error {
	if !p.bound() || (!p.recordsBinding() && (p.object == nil || (!p.leads && !p.served()))) {
		return nil
	}
	if p.record == nil {
		p.record, p.memory.mounted = &state.Workspace{LogicalCluster: p.name.String()}, 0
	}
	if err := p.save(func(w *state.Workspace) {
		w.Path, w.Unbound, w.Binding = p.workspace.Path, false, state.Binding{Name: p.binding.Name, UID: string(p.binding.UID), Endpoint: p.workspace.Endpoint}
	}); err != nil || p.memory.mounted == p.server.spell {
		return err
	}
	if err := p.server.client.EnsureWorkspace(ctx, vault.Workspace(p.name)); err != nil {
		return err
	} else if err := p.loadBackup(ctx); err != nil {
		return err
	}
	p.memory.mounted = p.server.spell
	clear(p.memory.granted)
	p.config.Changed(p.name)
	return nil
}

// conclude tells the workspace's clusters, and its Vault, how things stand.
func (p *pass) conclude(ctx context.Context, problem *Problem) error {
	p.remember(p.name, func(m *memory) {
		var own *Problem // the server's own problems are not remembered by workspace
		if problem == refused {
			own = refused
		}
		if own != m.problem {
			m.problem = own
			p.config.Changed(p.name)
		}
	})
	if p.object == nil || !p.bound() || !p.leads || (problem != nil && problem.Reason == "") {
		return nil
	}
	next := p.object.DeepCopy()
	next.Status.URL, next.Status.URLCertificateAuthority = p.config.FrontURL+v1alpha1.VaultURLPath(p.name.String()), p.config.FrontCA
	ready := conditions.State{Reason: v1alpha1.ReasonServing, Message: "the vault answers"}
	if problem != nil {
		ready = conditions.State(*problem)
	}
	conditions.Set(&next.Status.Conditions, next, v1alpha1.ConditionReady, ready, v1alpha1.ReasonServing)
	if equality.Semantic.DeepEqual(next.Status, p.object.Status) {
		return nil
	}
	_, err := kube.Vaults.On(p.workspace.Client).Update(ctx, next, "status")
	return err
}
