package clusters

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

var claimOnSecrets = verdict{v1alpha1.ReasonClaimNotAccepted, "this workspace's APIBinding does not accept the claim on secrets: run kubectl slipway bind"}

// delivery is the kubeconfig Secret of a Cluster or of a Credential.
type delivery struct {
	workspace *kcpwatch.Workspace
	owner     metav1.OwnerReference
	ref       v1alpha1.SecretReference
	// field is where the owner's spec names the Secret.
	field string
	// name and server go into the kubeconfig.
	name   string
	server *clientcmdapi.Cluster
}

func (d delivery) secrets() kube.Client[corev1.Secret] {
	return kube.Secrets.In(d.workspace.Client, d.ref.Namespace)
}

// read asks kcp, and returns nil for a Secret that it does not show.
func (d delivery) read(ctx context.Context) (*corev1.Secret, error) {
	secret, err := d.secrets().Get(ctx, d.ref.Name)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return secret, err
}

func (d delivery) owns(secret *corev1.Secret) bool {
	return secret != nil && controlledBy(secret, d.owner)
}

func controlledBy(obj metav1.Object, owner metav1.OwnerReference) bool {
	controller := metav1.GetControllerOfNoCopy(obj)
	return controller != nil && controller.UID == owner.UID
}

// holds returns the certificate and the key in a Secret of the owner's, if there are any.
func (d delivery) holds(secret *corev1.Secret) (pki.Fingerprint, pki.Pair) {
	if !d.owns(secret) {
		return "", pki.Pair{}
	}
	config, err := clientcmd.Load(secret.Data[v1alpha1.KubeconfigKey])
	if err != nil || config.AuthInfos[d.name] == nil {
		return "", pki.Pair{}
	}
	user := config.AuthInfos[d.name]
	pair := pki.Pair{Cert: string(user.ClientCertificateData), Key: string(user.ClientKeyData)}
	cert, err := pair.TLS()
	if err != nil {
		return "", pki.Pair{}
	}
	return pki.FingerprintOf(cert.Leaf), pair
}

func (d delivery) kubeconfig(user pki.Pair) ([]byte, error) {
	return kube.Kubeconfig(d.name, d.server, &clientcmdapi.AuthInfo{ClientCertificateData: []byte(user.Cert), ClientKeyData: []byte(user.Key)})
}

// matches reports whether a Secret is as write would leave it.
func (d delivery) matches(secret *corev1.Secret, user pki.Pair) bool {
	want, err := d.kubeconfig(user)
	return err == nil && bytes.Equal(secret.Data[v1alpha1.KubeconfigKey], want) && bytes.Equal(secret.Data[v1alpha1.KubeconfigValueKey], want)
}

// write puts a kubeconfig for user into secret, or into a new Secret if that is nil.
func (d delivery) write(ctx context.Context, secret *corev1.Secret, user pki.Pair) error {
	kubeconfig, err := d.kubeconfig(user)
	if err != nil {
		return err
	}
	exists := secret != nil
	secret = secret.DeepCopy()
	if !exists {
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: d.ref.Name, OwnerReferences: []metav1.OwnerReference{d.owner}}}
	}
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	secret.Data[v1alpha1.KubeconfigKey], secret.Data[v1alpha1.KubeconfigValueKey] = kubeconfig, kubeconfig
	if exists {
		_, err = d.secrets().Update(ctx, secret)
	} else {
		_, err = d.secrets().Create(ctx, secret)
	}
	return err
}

// rehearse fails while the namespace is missing, so that waiting for that costs no certificates.
func (d delivery) rehearse(ctx context.Context) error {
	_, err := d.secrets().DryRun(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: d.ref.Name}})
	if namespaceIsGone(err) {
		return err
	}
	return nil
}

// remove deletes the Secret if it is the owner's.
func (d delivery) remove(ctx context.Context) error {
	if !d.workspace.Accepts(kube.Secrets.Resource) {
		return nil
	}
	secret, err := d.read(ctx)
	if !d.owns(secret) {
		return err
	}
	if err := d.secrets().Delete(ctx, d.ref.Name, secret.UID); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func (d delivery) conflict() verdict {
	return verdict{v1alpha1.ReasonSecretConflict, fmt.Sprintf("Secret %s exists and is not this %s's: delete it, or name another in %s", d.ref, d.owner.Kind, d.field)}
}

// failed says what a failed read or write means. A verdict with no reason leaves the last one standing.
func (d delivery) failed(err error) (verdict, error) {
	switch {
	case apierrors.IsConflict(err):
		return verdict{}, err
	case apierrors.IsAlreadyExists(err):
		// kcp shows a Secret to the provider only once it has labelled it for the claim.
		return d.conflict(), errWaiting
	case namespaceIsGone(err):
		return verdict{v1alpha1.ReasonNamespaceMissing, fmt.Sprintf("namespace %s does not exist in this workspace: create it, or name another in %s", d.ref.Namespace, d.field)}, errWaiting
	default:
		return verdict{v1alpha1.ReasonWriteFailed, fmt.Sprintf("write Secret %s: %v", d.ref, err)}, err
	}
}

func namespaceIsGone(err error) bool {
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return true
	}
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Kind == kube.Namespaces.Resource.Resource
}

func (p *pass) keys() (_ *state.Keys, err error) {
	if p.loadedKeys == nil {
		p.loadedKeys, err = p.records.dir.Cluster(p.record.ID).Keys()
	}
	return p.loadedKeys, err
}

// server returns the cluster's entry in a kubeconfig.
func (p *pass) server(keys *state.Keys) *clientcmdapi.Cluster {
	server := &clientcmdapi.Cluster{CertificateAuthorityData: []byte(keys.ServerCA.Cert)}
	if server.Server, server.TLSServerName = p.config.Names.endpoint(p.record.ID); strings.Contains(server.Server, server.TLSServerName) {
		server.TLSServerName = ""
	}
	return server
}
