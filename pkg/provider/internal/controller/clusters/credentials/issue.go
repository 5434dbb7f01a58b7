package credentials

import (
	"context"
	"crypto"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	certutil "k8s.io/client-go/util/cert"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// signRequest serves a Credential that has a certificate request.
func (c *credentialScope) signRequest(ctx context.Context, keys *state.Keys) error {
	listed := c.listed()
	if listed != nil && !c.isDueForRenewal(listed) {
		return nil
	}
	public, err := pki.ParseRequest(c.credential.Spec.CertificateRequest)
	if err != nil {
		return reconcile.Stalled(v1alpha1.ReasonInvalidRequest,
			"spec.certificateRequest %v: create another Credential", err)
	}
	_, err = c.issue(ctx, keys, public, listed)
	return err
}

// ensureSecret serves a Credential that has a Secret. The private key is only there, so a Secret that has lost it gets
// a new certificate, which replaces all earlier ones.
func (c *credentialScope) ensureSecret(ctx context.Context, keys *state.Keys) error {
	if !c.cluster.Workspace.Accepts(kube.Secrets.Resource) {
		return errSecretsClaim
	}
	target := c.secret()
	target.name = contextName(c.cluster, "credential:"+c.credential.Name)
	if c.credential.Spec.SecretFormat == v1alpha1.SecretFormatArgoCD {
		target.name = c.credential.Name // Applications name their destination, so it must outlast the cluster's id
	}
	target.server = serverEntry(c.cluster, keys)

	secret := target.cached()
	held, pair := c.certificateInSecret(target, secret)
	if held != nil && held == c.listed() && !c.isDueForRenewal(held) && target.isUpToDate(secret, pair) {
		return nil
	}
	secret, err := target.get(ctx)
	if err != nil {
		return target.withReason(err)
	}
	if secret != nil && !target.isOwned(secret) {
		return errors.Join(target.conflict(), c.setListed(ctx))
	}
	if held, pair = c.certificateInSecret(target, secret); held != nil && !c.isDueForRenewal(held) {
		return target.withReason(target.write(ctx, secret, pair))
	}
	if pair, err = c.issue(ctx, keys, nil, held); err != nil {
		return err
	}
	err = target.withReason(target.write(ctx, secret, pair))
	// After a failed renewal both certificates stay listed, because the write may have gone through.
	if err != nil && held == nil {
		return errors.Join(err, c.setListed(ctx))
	}
	return err
}

func (c *credentialScope) isDueForRenewal(entry *state.Credential) bool {
	return c.credential.Spec.Renew && needsRenewal(entry)
}

// certificateInSecret returns the listed certificate that a Secret holds, if any, and its key.
func (c *credentialScope) certificateInSecret(target loginSecret, secret *corev1.Secret) (*state.Credential, pki.Pair) {
	fingerprint, pair := target.certificateIn(secret)
	all := c.cluster.Record.CredentialCertificates
	for i, entry := range all {
		if c.isOwn(entry) && entry.Fingerprint == fingerprint {
			return &all[i], pair
		}
	}
	return nil, pki.Pair{}
}

// listed returns the Credential's newest certificate in the cluster's record, or nil.
func (c *credentialScope) listed() *state.Credential {
	all := c.cluster.Record.CredentialCertificates
	for i, entry := range slices.Backward(all) {
		if c.isOwn(entry) {
			return &all[i]
		}
	}
	return nil
}

func (c *credentialScope) isOwn(entry state.Credential) bool {
	return entry.Series == string(c.credential.UID)
}

// setListed replaces the Credential's certificates in the cluster's record. With no entries, it revokes them.
func (c *credentialScope) setListed(ctx context.Context, entries ...state.Credential) error {
	next := *c.cluster.Record
	next.CredentialCertificates = slices.DeleteFunc(slices.Clone(next.CredentialCertificates), c.isOwn)
	next.CredentialCertificates = append(next.CredentialCertificates, entries...)
	return c.cluster.SaveAndReplicate(ctx, &next)
}

// issue signs a certificate. It replaces all of the Credential's earlier ones, except previous, which may be nil.
func (c *credentialScope) issue(
	ctx context.Context, keys *state.Keys, public crypto.PublicKey, previous *state.Credential,
) (pki.Pair, error) {
	entry := state.Credential{
		User:      "slipway:credential:" + c.credential.Name,
		Groups:    []string{c.credential.Spec.Role.Group()},
		CreatedBy: c.credential.Annotations[v1alpha1.CreatedByAnnotation],
		Expires:   expiresAt(c.credential),
		Series:    string(c.credential.UID),
	}
	pair, err := sign(keys, &entry, public)
	if err != nil {
		return pair, err
	}
	entry.Certificate = pair.Cert
	if previous != nil {
		return pair, c.setListed(ctx, *previous, entry)
	}
	return pair, c.setListed(ctx, entry)
}

// sign signs a certificate for entry, and fills in its fingerprint and its times. With no public key, it makes a key.
func sign(keys *state.Keys, entry *state.Credential, public crypto.PublicKey) (pair pki.Pair, err error) {
	leaf := pki.Leaf{Name: entry.User, Groups: entry.Groups, NotAfter: entry.Expires}
	if public == nil {
		pair, err = keys.AccessCA.Issue(leaf)
	} else {
		pair.Cert, err = keys.AccessCA.Sign(leaf, public)
	}
	if err != nil {
		return pair, err
	}
	certs, err := certutil.ParseCertsPEM([]byte(pair.Cert))
	if err != nil {
		return pair, err
	}
	entry.Fingerprint = pki.FingerprintOf(certs[0])
	entry.Issued, entry.Expires = time.Now().UTC().Truncate(time.Second), certs[0].NotAfter
	return pair, nil
}
