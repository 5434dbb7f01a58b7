package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/pki"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

const (
	adminUser  = "slipway:admin"
	adminGroup = "system:masters"
)

// ensureKubeconfig keeps an admin kubeconfig in the Cluster's Secret.
//
// A certificate goes on the keeper's list before it is written, so it works as soon as it can be
// read. What the Secret holds then decides what stays on the list: that certificate, and those that
// it renewed. So a Secret that is deleted or moved takes its certificates with it, wherever the
// provider was killed.
func (p *pass) ensureKubeconfig(ctx context.Context) error {
	ref := p.object.KubeconfigSecret()
	if !p.object.IssuesKubeconfig() {
		p.setKubeconfigReady(v1alpha1.ReasonDisabled, "spec.issueKubeconfig is false")
		return p.keepCredentials(ctx, nil)
	}
	if !p.workspace.Accepts(kube.Secrets.Resource) {
		p.setKubeconfigReady(v1alpha1.ReasonClaimNotAccepted, "this workspace's APIBinding does not accept the claim on secrets: run kubectl slipway bind")
		return nil
	}
	keys, err := p.records.dir.Cluster(p.record.ID).Keys()
	if err != nil {
		p.setKubeconfigReady(v1alpha1.ReasonWaitingForCluster, "the cluster's keys cannot be read: see the Ready condition")
		return errWaiting
	}

	secret := p.workspace.CachedSecret(ref)
	if !p.isCurrent(secret, keys) {
		// The cache may not have this provider's own last write yet.
		if secret, err = p.readSecret(ctx, ref); err != nil {
			return p.writeFailed(ref, err)
		}
	}
	if secret != nil && !metav1.IsControlledBy(secret, p.object) {
		p.secretConflict(ref)
		return nil
	}
	held, pair := p.heldBy(secret)
	if secret != nil {
		if err := p.keepCredentials(ctx, p.seriesUpTo(held)); err != nil {
			return err
		}
	}
	if !p.isCurrent(secret, keys) {
		if held == nil || !time.Now().Before(renewAt(held)) {
			return p.issue(ctx, secret, keys, held)
		}
		if err := p.writeSecret(ctx, secret, keys, pair); err != nil {
			return p.writeFailed(ref, err)
		}
	}
	p.issued(held)
	return nil
}

// issue writes a new certificate to secret, or to a new Secret if that is nil.
func (p *pass) issue(ctx context.Context, secret *corev1.Secret, keys *state.Keys, renews *state.Credential) error {
	ref, now := p.object.KubeconfigSecret(), time.Now().UTC().Truncate(time.Second)
	pair, err := keys.AccessCA.Issue(pki.Leaf{Name: adminUser, Groups: []string{adminGroup}, NotAfter: now.Add(p.config.KubeconfigLifetime)})
	if err != nil {
		return err
	}
	cert, err := pair.TLS()
	if err != nil {
		return err
	}
	fresh := state.Credential{
		Fingerprint: pki.FingerprintOf(cert.Leaf), User: adminUser, Groups: []string{adminGroup},
		Issued: now, Expires: cert.Leaf.NotAfter, Series: rand.Text(), Secret: ref.String(),
	}
	if renews != nil {
		fresh.Series = renews.Series
	}
	before := p.record.Credentials
	if err := p.setCredentials(ctx, append(slices.Clone(before), fresh)); err != nil {
		return err
	}
	err = p.writeSecret(ctx, secret, keys, pair)
	if err == nil {
		p.issued(&fresh)
		return p.keepCredentials(ctx, p.seriesUpTo(&fresh))
	}
	if namespaceIsGone(err) {
		before = slices.DeleteFunc(slices.Clone(before), func(c state.Credential) bool { return c.Secret == ref.String() })
	}
	// If the write went through after all, the next pass finds a stranger in the Secret, and replaces it.
	return errors.Join(p.writeFailed(ref, err), p.setCredentials(ctx, before))
}

func renewAt(c *state.Credential) time.Time { return c.Expires.Add(-c.Expires.Sub(c.Issued) / 3) }

// isCurrent reports whether secret is ours, and needs nothing.
func (p *pass) isCurrent(secret *corev1.Secret, keys *state.Keys) bool {
	held, pair := p.heldBy(secret)
	if held == nil || held != &p.record.Credentials[len(p.record.Credentials)-1] || !time.Now().Before(renewAt(held)) {
		return false
	}
	want, err := p.kubeconfig(keys, pair)
	return err == nil && bytes.Equal(secret.Data[v1alpha1.KubeconfigKey], want) && bytes.Equal(secret.Data[v1alpha1.KubeconfigValueKey], want)
}

// heldBy returns the listed credential that a Secret of ours holds, if any, and its key.
func (p *pass) heldBy(secret *corev1.Secret) (*state.Credential, pki.Pair) {
	if secret == nil || !metav1.IsControlledBy(secret, p.object) {
		return nil, pki.Pair{}
	}
	config, err := clientcmd.Load(secret.Data[v1alpha1.KubeconfigKey])
	if err != nil || config.AuthInfos[p.object.Name] == nil {
		return nil, pki.Pair{}
	}
	user := config.AuthInfos[p.object.Name]
	pair := pki.Pair{Cert: string(user.ClientCertificateData), Key: string(user.ClientKeyData)}
	cert, err := pair.TLS()
	if err != nil {
		return nil, pki.Pair{}
	}
	for i, listed := range p.record.Credentials {
		if listed.Fingerprint == pki.FingerprintOf(cert.Leaf) && listed.Secret == secret.Namespace+"/"+secret.Name {
			return &p.record.Credentials[i], pair
		}
	}
	return nil, pki.Pair{}
}

// seriesUpTo returns last, and the certificates that it renewed and that have not expired.
func (p *pass) seriesUpTo(last *state.Credential) []state.Credential {
	if last == nil {
		return nil
	}
	var series []state.Credential
	for _, c := range p.record.Credentials {
		if c.Fingerprint == last.Fingerprint {
			break
		}
		if c.Series == last.Series && time.Now().Before(c.Expires) {
			series = append(series, c)
		}
	}
	return append(series, *last)
}

// keepCredentials revokes all but keep, and deletes the Secrets that held only revoked ones.
func (p *pass) keepCredentials(ctx context.Context, keep []state.Credential) error {
	var cleanup error
	for _, c := range p.record.Credentials {
		inUse := p.object.IssuesKubeconfig() && c.Secret == p.object.KubeconfigSecret().String()
		if namespace, name, _ := strings.Cut(c.Secret, "/"); !inUse {
			cleanup = errors.Join(cleanup, p.deleteSecret(ctx, v1alpha1.SecretReference{Namespace: namespace, Name: name}))
		}
	}
	return errors.Join(p.setCredentials(ctx, keep), cleanup)
}

func (p *pass) setCredentials(ctx context.Context, list []state.Credential) error {
	next := *p.record
	if next.Credentials = list; len(list) == 0 {
		next.Credentials = nil
	}
	return p.update(ctx, &next)
}

func (p *pass) kubeconfig(keys *state.Keys, user pki.Pair) ([]byte, error) {
	return kube.Kubeconfig(p.object.Name,
		&clientcmdapi.Cluster{Server: p.config.Endpoint, TLSServerName: serverName(p.record.ID), CertificateAuthorityData: []byte(keys.ServerCA.Cert)},
		&clientcmdapi.AuthInfo{ClientCertificateData: []byte(user.Cert), ClientKeyData: []byte(user.Key)})
}

func (p *pass) issued(c *state.Credential) {
	p.setKubeconfigReady(v1alpha1.ReasonIssued, fmt.Sprintf("Secret %s holds an admin kubeconfig that is valid until %s", c.Secret, c.Expires.UTC().Format(time.RFC3339)))
	p.queue.AddAfter(kcpwatch.KeyOf(p.object), time.Until(renewAt(c)))
}

func (p *pass) secretConflict(ref v1alpha1.SecretReference) {
	p.setKubeconfigReady(v1alpha1.ReasonSecretConflict, fmt.Sprintf("Secret %s exists and is not this Cluster's: delete it, or set spec.kubeconfigSecretRef", ref))
}

func (p *pass) writeFailed(ref v1alpha1.SecretReference, err error) error {
	switch {
	case apierrors.IsConflict(err):
		return err
	case apierrors.IsAlreadyExists(err):
		// kcp shows a Secret to the provider only once it has labelled it for the claim.
		p.secretConflict(ref)
	case namespaceIsGone(err):
		p.setKubeconfigReady(v1alpha1.ReasonNamespaceMissing, fmt.Sprintf("namespace %s does not exist in this workspace: create it, or set spec.kubeconfigSecretRef", ref.Namespace))
	default:
		p.setKubeconfigReady(v1alpha1.ReasonWriteFailed, fmt.Sprintf("write Secret %s: %v", ref, err))
		return err
	}
	return errWaiting
}

func (p *pass) setKubeconfigReady(reason, message string) {
	p.setCondition(v1alpha1.ConditionKubeconfigReady, reason == v1alpha1.ReasonIssued, reason, message)
}
