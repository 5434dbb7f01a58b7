package clusters

import (
	"context"
	"crypto"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/util/cert"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// The Cluster's own kubeconfig depends on no binding, so it can mend any mistake in RBAC.
const (
	adminUser  = "slipway:admin"
	adminGroup = "system:masters"
)

// watchDelay is how long a deletion waits for the watches to report why its Secret has gone.
const watchDelay = 10 * time.Second

var keysUnreadable = verdict{v1alpha1.ReasonWaitingForCluster, "the cluster's keys cannot be read: see its Ready condition"}

func (p *pass) ownDelivery(ref v1alpha1.SecretReference) delivery {
	return delivery{workspace: p.workspace, owner: p.ownerReference(), ref: ref, field: "spec.kubeconfigSecretRef", name: p.object.Name}
}

// ensureKubeconfig keeps an admin kubeconfig in the Cluster's Secret.
//
// A certificate goes on the keeper's list before it is written, so it works as soon as it can be
// read. What the Secret holds then decides what stays on the list: that certificate, and those that
// it renewed. So a Secret that is deleted or moved takes its certificates with it, wherever the
// provider was killed.
func (p *pass) ensureKubeconfig(ctx context.Context) (verdict, error) {
	if !p.object.IssuesKubeconfig() {
		return verdict{v1alpha1.ReasonDisabled, "spec.issueKubeconfig is false"}, p.keepCredentials(ctx, nil)
	}
	if !p.workspace.Accepts(kube.Secrets.Resource) {
		v := claimOnSecrets
		if len(p.record.Credentials) > 0 {
			v.Message += "; the last kubeconfig works until it expires, or spec.issueKubeconfig is false"
		}
		return v, nil
	}
	if err := p.revokeVanished(ctx); err != nil {
		return verdict{}, err
	}
	keys, err := p.keys()
	if err != nil {
		return keysUnreadable, errWaiting
	}
	d := p.ownDelivery(p.object.KubeconfigSecret())
	d.server = p.server(keys)

	secret := p.workspace.CachedSecret(d.ref)
	if !p.isCurrent(d, secret) {
		// The cache may not have this provider's own last write yet.
		if secret, err = d.read(ctx); err != nil {
			return d.failed(err)
		}
	}
	if secret != nil && !d.owns(secret) {
		// If this is where the kubeconfig was, it has been deleted.
		return d.conflict(), p.setCredentials(ctx, credentialsSurviving(p.record.Credentials, d.ref))
	}
	held, pair := p.heldBy(d, secret)
	if secret != nil {
		if err := p.keepCredentials(ctx, p.seriesUpTo(held)); err != nil {
			return verdict{}, err
		}
	}
	if held == nil || !time.Now().Before(renewAt(held)) {
		return p.issue(ctx, d, secret, keys, held)
	}
	if !d.matches(secret, pair) {
		if err := d.write(ctx, secret, pair); err != nil {
			return d.failed(err)
		}
	}
	return p.issued(held), nil
}

// revokeVanished is for a Secret that was deleted while its move to another place was stuck.
func (p *pass) revokeVanished(ctx context.Context) error {
	for _, c := range p.record.Credentials {
		d := p.ownDelivery(secretOf(c))
		if d.ref == p.object.KubeconfigSecret() || d.owns(p.workspace.CachedSecret(d.ref)) {
			continue
		}
		secret, err := d.read(ctx)
		if err == nil && !d.owns(secret) {
			err = p.setCredentials(ctx, credentialsSurviving(p.record.Credentials, d.ref))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func secretOf(c state.Credential) v1alpha1.SecretReference {
	namespace, name, _ := strings.Cut(c.Secret, "/")
	return v1alpha1.SecretReference{Namespace: namespace, Name: name}
}

// issue writes a new certificate to secret, or to a new Secret if that is nil.
func (p *pass) issue(ctx context.Context, d delivery, secret *corev1.Secret, keys *state.Keys, renews *state.Credential) (verdict, error) {
	if last := meta.FindStatusCondition(p.status.Conditions, v1alpha1.ConditionKubeconfigReady); last != nil && last.Reason == v1alpha1.ReasonNamespaceMissing && secret == nil {
		if err := d.rehearse(ctx); err != nil {
			return d.failed(err)
		}
	}
	fresh := state.Credential{
		User: adminUser, Groups: []string{adminGroup}, Expires: time.Now().Add(p.kubeconfigLifetime()),
		Series: rand.Text(), Secret: d.ref.String(),
	}
	// The new certificate joins the series of an undeleted cluster's certificates, so that deleting the Secret revokes them all.
	before := p.record.Credentials
	if i := slices.IndexFunc(before, func(c state.Credential) bool { return c.Undeleted }); i >= 0 {
		renews = &before[i]
	}
	if renews != nil {
		fresh.Series = renews.Series
	}
	pair, err := certify(keys, &fresh, nil)
	if err != nil {
		return verdict{}, err
	}
	if err := p.setCredentials(ctx, append(slices.Clone(before), fresh)); err != nil {
		return verdict{}, err
	}
	writeErr := d.write(ctx, secret, pair)
	if writeErr == nil {
		return p.issued(&fresh), p.keepCredentials(ctx, p.seriesUpTo(&fresh))
	}
	if secret == nil && !apierrors.IsAlreadyExists(writeErr) { // the Secret has gone, and its certificates go too
		before = credentialsSurviving(before, d.ref)
	}
	// If the write went through after all, the next pass finds a stranger in the Secret, and replaces it.
	v, err := d.failed(writeErr)
	return v, errors.Join(err, p.setCredentials(ctx, before))
}

// certify signs a certificate for c, and fills in the rest of c. With no public key, it makes a key.
func certify(keys *state.Keys, c *state.Credential, public crypto.PublicKey) (pair pki.Pair, err error) {
	leaf := pki.Leaf{Name: c.User, Groups: c.Groups, NotAfter: c.Expires}
	if public == nil {
		pair, err = keys.AccessCA.Issue(leaf)
	} else {
		pair.Cert, err = keys.AccessCA.Sign(leaf, public)
	}
	if err != nil {
		return pair, err
	}
	certs, err := cert.ParseCertsPEM([]byte(pair.Cert))
	if err != nil {
		return pair, err
	}
	c.Fingerprint, c.Issued, c.Expires = pki.FingerprintOf(certs[0]), time.Now().UTC().Truncate(time.Second), certs[0].NotAfter
	return pair, nil
}

func renewAt(c *state.Credential) time.Time { return c.Expires.Add(-c.Expires.Sub(c.Issued) / 3) }

// isCurrent reports whether secret is ours, and needs nothing.
func (p *pass) isCurrent(d delivery, secret *corev1.Secret) bool {
	held, pair := p.heldBy(d, secret)
	return held != nil && held == &p.record.Credentials[len(p.record.Credentials)-1] && time.Now().Before(renewAt(held)) && d.matches(secret, pair)
}

// heldBy returns the listed credential that a Secret of ours holds, if any, and its key.
func (p *pass) heldBy(d delivery, secret *corev1.Secret) (*state.Credential, pki.Pair) {
	fingerprint, pair := d.holds(secret)
	for i, listed := range p.record.Credentials {
		if listed.Fingerprint == fingerprint && listed.Secret == d.ref.String() {
			return &p.record.Credentials[i], pair
		}
	}
	return nil, pki.Pair{}
}

// credentialsSurviving returns the certificates that are not revoked by the loss of a Secret.
func credentialsSurviving(all []state.Credential, ref v1alpha1.SecretReference) []state.Credential {
	return slices.DeleteFunc(slices.Clone(all), func(c state.Credential) bool { return c.Secret == ref.String() && !c.Undeleted })
}

// unrevokedKubeconfigs returns the certificates that are valid as a Cluster is deleted. It asks kcp: the provider may
// not have seen the Secret's deletion, which revokes them, before the Cluster's.
func (p *pass) unrevokedKubeconfigs(ctx context.Context) ([]state.Credential, error) {
	if !p.object.IssuesKubeconfig() {
		return nil, nil
	}
	if !p.workspace.Accepts(kube.Secrets.Resource) {
		return p.record.Credentials, nil
	}
	d := p.ownDelivery(p.object.KubeconfigSecret())
	secret, err := d.read(ctx)
	if err != nil && !apierrors.IsForbidden(err) { // a workspace that is being deleted may refuse
		return p.record.Credentials, fmt.Errorf("read the kubeconfig Secret: %w", err)
	}
	if secret == nil {
		var known bool
		if secret, known = p.config.KCP.Cascades.Collected(p.object.UID); !known && time.Since(p.object.DeletionTimestamp.Time) < watchDelay {
			return p.record.Credentials, errWaiting
		}
	}
	if held, _ := p.heldBy(d, secret); held != nil {
		return p.seriesUpTo(held), nil
	}
	return slices.DeleteFunc(slices.Clone(p.record.Credentials), func(c state.Credential) bool { return !c.Undeleted }), nil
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
			c.Undeleted = false // a Secret holds its series again
			series = append(series, c)
		}
	}
	return append(series, *last)
}

// keepCredentials revokes all but keep, and deletes the Secrets that held only revoked ones.
func (p *pass) keepCredentials(ctx context.Context, keep []state.Credential) error {
	var cleanup error
	for _, c := range p.record.Credentials {
		if !p.object.IssuesKubeconfig() || secretOf(c) != p.object.KubeconfigSecret() {
			cleanup = errors.Join(cleanup, p.ownDelivery(secretOf(c)).remove(ctx))
		}
	}
	return errors.Join(p.setCredentials(ctx, keep), cleanup)
}

func (p *pass) setCredentials(ctx context.Context, list []state.Credential) error {
	next := *p.record
	next.Credentials = list
	return p.update(ctx, &next)
}

func (p *pass) issued(c *state.Credential) verdict {
	p.queue.AddAfter(kcpwatch.KeyOf(p.object), time.Until(renewAt(c)))
	return verdict{v1alpha1.ReasonIssued, fmt.Sprintf("Secret %s holds an admin kubeconfig that is valid until %s", c.Secret, c.Expires.UTC().Format(time.RFC3339))}
}
