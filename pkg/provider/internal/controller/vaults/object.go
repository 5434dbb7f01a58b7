package vaults

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// reconcileObject finalizes a deleted Vault, and creates one where there is none. The Vault's finalizer exists only so
// that the provider can tell an orderly unbinding from a kcp that has lost its data.
func reconcileObject(ctx context.Context, s *scope) error {
	if s.workspace == nil || !s.isOwner {
		return nil
	}
	if s.object != nil && s.object.DeletionTimestamp != nil {
		return finalize(ctx, s)
	}
	released := s.recordMatchesBinding() && s.record.Released
	if !s.isBound() || (hasFinalizer(s.object) && !released) {
		return nil
	}

	if err := confirmBinding(ctx, s); err != nil {
		return err
	}
	if err := writeObject(ctx, s); err != nil || !s.recordMatchesBinding() {
		return err
	}
	// If the binding is deleted after this second read, kcp finds the Vault, and has it finalized.
	if err := confirmBinding(ctx, s); err != nil {
		return err
	}
	return s.setReleased(false)
}

func hasFinalizer(object *v1alpha1.Vault) bool {
	return object != nil && slices.Contains(object.Finalizers, v1alpha1.VaultFinalizer)
}

// confirmBinding asks kcp, and returns nil if the cached binding still exists and is not being deleted.
func confirmBinding(ctx context.Context, s *scope) error {
	live, err := kube.APIBindings.On(s.workspace.Client).Get(ctx, s.binding.Name)
	switch {
	case apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
		return reconcile.ErrRetry
	case err == nil && (live.UID != s.binding.UID || live.DeletionTimestamp != nil):
		return reconcile.Waiting("", "the cached binding is outdated")
	}
	return err
}

// writeObject creates the Vault, or adds its finalizer. It also writes a Vault that has the finalizer already, because
// that proves that the cached object is the current one.
func writeObject(ctx context.Context, s *scope) (err error) {
	next := cmp.Or(s.object.DeepCopy(), &v1alpha1.Vault{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.VaultName}})
	if !hasFinalizer(next) {
		next.Finalizers = append(next.Finalizers, v1alpha1.VaultFinalizer)
	}
	if s.object == nil {
		next, err = s.client().Create(ctx, next)
	} else {
		next, err = s.client().Update(ctx, next)
	}
	if apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		return reconcile.ErrRetry // The cache lags, or kcp does not serve the kind yet.
	}
	if err != nil {
		return fmt.Errorf("write the Vault: %w", err)
	}
	s.object = next
	return nil
}

// finalize marks the workspace's secrets as released, which allows destroying them once the binding has gone. It then
// removes the finalizer of the deleted Vault.
func finalize(ctx context.Context, s *scope) error {
	object := s.object
	// While another finalizer holds the Vault, no new one can be created, and the secrets would stay released.
	isForeign := func(finalizer string) bool { return finalizer != v1alpha1.VaultFinalizer }
	if s.isBound() && slices.ContainsFunc(object.Finalizers, isForeign) {
		return nil
	}
	s.object = nil
	if !hasFinalizer(object) {
		return nil
	}
	bindingJustWent := s.binding == nil && s.record != nil && !s.record.Unbound
	if s.recordMatchesBinding() || bindingJustWent {
		if err := s.setReleased(true); err != nil {
			return err
		}
	}
	return objects.RemoveFinalizer(ctx, s.client(), object, v1alpha1.VaultFinalizer)
}
