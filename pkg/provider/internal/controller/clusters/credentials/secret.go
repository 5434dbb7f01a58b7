package credentials

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

var errSecretsClaim = reconcile.Stalled(v1alpha1.ReasonClaimNotAccepted,
	"this workspace's APIBinding does not accept the claim on secrets: run kubectl slipway bind")

// loginSecret reads and writes the Secret that holds the login of a Cluster or of a Credential.
type loginSecret struct {
	workspace *kcpwatch.Workspace
	owner     metav1.OwnerReference
	ref       v1alpha1.SecretReference
	// field is where the owner's spec names the Secret, for messages.
	field  string
	format secretFormat
	labels map[string]string
	// name and server go into the Secret's data.
	name   string
	server *clientcmdapi.Cluster
}

// serverEntry returns the cluster's entry in a kubeconfig.
func serverEntry(s *scope.Scope, keys *state.Keys) *clientcmdapi.Cluster {
	url, serverName := s.Host.Endpoint(s.Record), s.Host.ServerName(s.Record.ID)
	if strings.Contains(url, serverName) {
		serverName = ""
	}
	return &clientcmdapi.Cluster{
		Server:                   url,
		TLSServerName:            serverName,
		CertificateAuthorityData: []byte(s.Host.EndpointCAs(keys)),
	}
}

// contextName returns the name in a kubeconfig of the cluster. login is empty for the admin kubeconfig.
func contextName(s *scope.Scope, login string) string {
	return kube.ContextName{
		Cluster: s.Record.Owner.Name, Workspace: s.Workspace.Path, ID: string(s.Record.ID), Login: login,
	}.String()
}

func (k loginSecret) client() kube.Client[corev1.Secret] {
	return kube.Secrets.In(k.workspace.Client, k.ref.Namespace)
}

func (k loginSecret) cached() *corev1.Secret { return k.workspace.CachedSecret(k.ref) }

// get asks kcp, and returns nil for a Secret that it does not show.
func (k loginSecret) get(ctx context.Context) (*corev1.Secret, error) {
	secret, err := k.client().Get(ctx, k.ref.Name)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return secret, err
}

func (k loginSecret) isOwned(secret *corev1.Secret) bool {
	return secret != nil && metav1.IsControlledBy(secret, &metav1.ObjectMeta{UID: k.owner.UID})
}

// certificateIn returns the certificate and the key in a Secret of the owner's, if it has valid ones.
func (k loginSecret) certificateIn(secret *corev1.Secret) (pki.Fingerprint, pki.Pair) {
	if !k.isOwned(secret) {
		return "", pki.Pair{}
	}
	pair := k.format.decode(secret.Data)
	cert, err := pair.TLS()
	if err != nil {
		return "", pki.Pair{}
	}
	return pki.FingerprintOf(cert.Leaf), pair
}

// desired returns a copy of existing, or a new Secret if that is nil, with a login for user. It keeps the other keys
// and labels.
func (k loginSecret) desired(existing *corev1.Secret, user pki.Pair) (*corev1.Secret, error) {
	secret := cmp.Or(existing.DeepCopy(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: k.ref.Name, OwnerReferences: []metav1.OwnerReference{k.owner}},
	})
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	data, err := k.format.encode(k.name, k.server, user)
	maps.Copy(secret.Data, data)
	setLabels(secret, k.labels)
	return secret, err
}

func (k loginSecret) isUpToDate(secret *corev1.Secret, user pki.Pair) bool {
	want, err := k.desired(secret, user)
	return err == nil && equality.Semantic.DeepEqual(secret, want)
}

// write puts a login for user into existing, unless it has that already. If existing is nil, it creates the Secret.
func (k loginSecret) write(ctx context.Context, existing *corev1.Secret, user pki.Pair) error {
	if existing != nil && k.isUpToDate(existing, user) {
		return nil
	}
	secret, err := k.desired(existing, user)
	if err != nil {
		return err
	}
	if existing == nil {
		_, err = k.client().Create(ctx, secret)
	} else {
		_, err = k.client().Update(ctx, secret)
	}
	return err
}

// delete deletes the Secret if it is the owner's.
func (k loginSecret) delete(ctx context.Context) error {
	if !k.workspace.Accepts(kube.Secrets.Resource) {
		return nil
	}
	secret, err := k.get(ctx)
	if !k.isOwned(secret) {
		return err
	}
	if err := k.client().Delete(ctx, k.ref.Name, secret.UID); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func (k loginSecret) conflict() error {
	return reconcile.Stalled(v1alpha1.ReasonSecretConflict,
		"Secret %s exists and is not this %s's: delete it, or name another in %s", k.ref, k.owner.Kind, k.field)
}

// withReason gives a failed read or write the reason for a condition. It returns nil, and a conflict of resource
// versions, unchanged.
func (k loginSecret) withReason(err error) error {
	switch {
	case err == nil || apierrors.IsConflict(err):
		return err
	case apierrors.IsAlreadyExists(err):
		// kcp shows a Secret to the provider only once it has labelled it for the claim, so no watch may report this
		// one.
		return errors.Join(k.conflict(), reconcile.ErrRetry)
	case isNamespaceMissing(err):
		return reconcile.Polling(v1alpha1.ReasonNamespaceMissing,
			"namespace %s does not exist in this workspace: create it, or name another in %s", k.ref.Namespace, k.field)
	}
	return reconcile.Failed(err, v1alpha1.ReasonWriteFailed, "write Secret %s: %v", k.ref, err)
}

func isNamespaceMissing(err error) bool {
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return true
	}
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && status.ErrStatus.Details != nil &&
		status.ErrStatus.Details.Kind == kube.Namespaces.Resource.Resource
}
