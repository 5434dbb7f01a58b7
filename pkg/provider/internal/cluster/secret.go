package cluster

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/pki"
	"slipway.dev/slipway/pkg/internal/state"
)

// readSecret asks kcp, and returns nil for a Secret that it does not show.
func (p *pass) readSecret(ctx context.Context, ref v1alpha1.SecretReference) (*corev1.Secret, error) {
	secret, err := kube.Secrets.In(p.workspace.Client, ref.Namespace).Get(ctx, ref.Name)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return secret, err
}

// writeSecret puts a kubeconfig for user into secret, or into a new Secret if that is nil.
func (p *pass) writeSecret(ctx context.Context, secret *corev1.Secret, keys *state.Keys, user pki.Pair) error {
	kubeconfig, err := p.kubeconfig(keys, user)
	if err != nil {
		return err
	}
	ref := p.object.KubeconfigSecret()
	secrets := kube.Secrets.In(p.workspace.Client, ref.Namespace)
	exists := secret != nil
	if secret = secret.DeepCopy(); !exists {
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: ref.Name, OwnerReferences: []metav1.OwnerReference{p.ownerReference()}}}
	}
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	secret.Data[v1alpha1.KubeconfigKey], secret.Data[v1alpha1.KubeconfigValueKey] = kubeconfig, kubeconfig
	if exists {
		_, err = secrets.Update(ctx, secret)
	} else {
		_, err = secrets.Create(ctx, secret)
	}
	return err
}

// deleteSecret deletes a Secret if it is this Cluster's.
func (p *pass) deleteSecret(ctx context.Context, ref v1alpha1.SecretReference) error {
	if !p.workspace.Accepts(kube.Secrets.Resource) {
		return nil
	}
	secret, err := p.readSecret(ctx, ref)
	if secret == nil || !metav1.IsControlledBy(secret, p.object) {
		return err
	}
	if err := kube.Secrets.In(p.workspace.Client, ref.Namespace).Delete(ctx, ref.Name, secret.UID); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func namespaceIsGone(err error) bool {
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return true
	}
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Kind == kube.Namespaces.Resource.Resource
}
