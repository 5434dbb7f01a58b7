package credentials

import (
	"context"
	"crypto"
	"errors"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// signRequest serves a Credential that has a certificate request.
func (c *credentialScope) signRequest(ctx context.Context, keys *state.Keys) error {
	if c.listed() != nil {
		return nil
	}
	public, err := pki.ParseRequest(c.credential.Spec.CertificateRequest)
	if err != nil {
		return reconcile.Stalled(v1alpha1.ReasonInvalidRequest,
			"spec.certificateRequest %v: create another Credential", err)
	}
	_, err = c.issue(ctx, keys, public)
	return err
}

// ensureSecret serves a Credential that has a Secret. The private key is only there, so a Secret that has lost it gets
// a new certificate, which replaces the old one.
func (c *credentialScope) ensureSecret(ctx context.Context, keys *state.Keys) error {
	if !c.cluster.Workspace.Accepts(kube.Secrets.Resource) {
		return errSecretsClaim
	}
	target := c.secret()
	target.server = serverEntry(c.cluster, keys)
	isListed := func(fingerprint pki.Fingerprint) bool {
		return c.listed() != nil && c.listed().Fingerprint == fingerprint
	}

	secret := target.cached()
	if fingerprint, pair := target.certificateIn(secret); isListed(fingerprint) && target.isUpToDate(secret, pair) {
		return nil
	}
	secret, err := target.get(ctx)
	if err != nil {
		return target.withReason(err)
	}
	if secret != nil && !target.isOwned(secret) {
		return errors.Join(target.conflict(), c.setListed(ctx))
	}
	fingerprint, pair := target.certificateIn(secret)
	if isListed(fingerprint) {
		return target.withReason(target.write(ctx, secret, pair))
	}
	if pair, err = c.issue(ctx, keys, nil); err != nil {
		return err
	}
	if err := target.write(ctx, secret, pair); err != nil {
		return errors.Join(target.withReason(err), c.setListed(ctx))
	}
	return nil
}

// listed returns the Credential's certificate in the cluster's record, or nil.
func (c *credentialScope) listed() *state.Credential {
	if i := slices.IndexFunc(c.cluster.Record.CredentialCertificates, c.isOwn); i >= 0 {
		return &c.cluster.Record.CredentialCertificates[i]
	}
	return nil
}

func (c *credentialScope) isOwn(entry state.Credential) bool {
	return entry.Series == string(c.credential.UID)
}

// setListed replaces the Credential's certificate in the cluster's record. With no entry, it revokes the certificate.
func (c *credentialScope) setListed(ctx context.Context, entry ...state.Credential) error {
	next := *c.cluster.Record
	next.CredentialCertificates = slices.DeleteFunc(slices.Clone(next.CredentialCertificates), c.isOwn)
	next.CredentialCertificates = append(next.CredentialCertificates, entry...)
	return c.cluster.SaveAndReplicate(ctx, &next)
}

// issue signs a certificate, and lists it in place of the Credential's earlier one.
func (c *credentialScope) issue(ctx context.Context, keys *state.Keys, public crypto.PublicKey) (pki.Pair, error) {
	entry := state.Credential{
		User:    "slipway:credential:" + c.credential.Name,
		Groups:  []string{c.credential.Spec.Role.Group()},
		Expires: expiresAt(c.credential),
		Series:  string(c.credential.UID),
	}
	pair, err := sign(keys, &entry, public)
	if err != nil {
		return pair, err
	}
	entry.Certificate = pair.Cert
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
