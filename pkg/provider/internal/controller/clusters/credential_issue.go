package clusters

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"slices"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
)

// sign serves a Credential that has a certificate request.
func (c *credentialPass) sign(ctx context.Context, keys *state.Keys) (verdict, error) {
	if c.listed() == nil {
		public, err := pki.ParseRequest(c.credential.Spec.CertificateRequest)
		if err != nil {
			return verdict{v1alpha1.ReasonInvalidRequest, fmt.Sprintf("spec.certificateRequest %v: create another Credential", err)}, nil
		}
		if _, err := c.list(ctx, keys, public); err != nil {
			return verdict{}, err
		}
	}
	return c.issued(keys, "status.certificate"), nil
}

// deliver serves a Credential that has a Secret. The key is only there, so a Secret that has lost it gets a new certificate
// in place of the old.
func (c *credentialPass) deliver(ctx context.Context, keys *state.Keys) (verdict, error) {
	if !c.workspace.Accepts(kube.Secrets.Resource) {
		return claimOnSecrets, nil
	}
	d := c.delivery()
	d.server = c.server(keys)
	isListed := func(fingerprint pki.Fingerprint) bool {
		return c.listed() != nil && c.listed().Fingerprint == fingerprint
	}
	where := "Secret " + d.ref.String()

	secret := c.workspace.CachedSecret(d.ref)
	if held, pair := d.holds(secret); isListed(held) && d.matches(secret, pair) {
		return c.issued(keys, where), nil
	}
	secret, err := d.read(ctx)
	if err != nil {
		return d.failed(err)
	}
	if secret != nil && !d.owns(secret) {
		return d.conflict(), c.replace(ctx, nil)
	}
	held, pair := d.holds(secret)
	kept := isListed(held)
	if !kept {
		if pair, err = c.list(ctx, keys, nil); err != nil {
			return verdict{}, err
		}
	}
	if !kept || !d.matches(secret, pair) {
		if err := d.write(ctx, secret, pair); err != nil {
			v, err := d.failed(err)
			if !kept {
				err = errors.Join(err, c.replace(ctx, nil))
			}
			return v, err
		}
	}
	return c.issued(keys, where), nil
}

// listed returns the Credential's entry on the keeper's list, or nil.
func (c *credentialPass) listed() *state.Credential {
	if i := slices.IndexFunc(c.record.Issued, c.isMine); i >= 0 {
		return &c.record.Issued[i]
	}
	return nil
}

func (c *credentialPass) isMine(entry state.Credential) bool {
	return entry.Series == string(c.credential.UID)
}

// list signs a certificate, and puts it on the list in place of the Credential's earlier one.
func (c *credentialPass) list(ctx context.Context, keys *state.Keys, public crypto.PublicKey) (pki.Pair, error) {
	entry := state.Credential{
		User: "slipway:credential:" + c.credential.Name, Groups: []string{c.credential.Spec.Role.Group()},
		Expires: expiryOf(c.credential), Series: string(c.credential.UID),
	}
	pair, err := certify(keys, &entry, public)
	if err != nil {
		return pair, err
	}
	entry.Certificate = pair.Cert
	return pair, c.replace(ctx, &entry)
}

func (c *credentialPass) replace(ctx context.Context, entry *state.Credential) error {
	next := *c.record
	next.Issued = slices.DeleteFunc(slices.Clone(next.Issued), c.isMine)
	if entry != nil {
		next.Issued = append(next.Issued, *entry)
	}
	return c.update(ctx, &next)
}

func (c *credentialPass) issued(keys *state.Keys, where string) verdict {
	entry := c.listed()
	c.found.User, c.found.Certificate, c.found.CertificateAuthority = entry.User, entry.Certificate, keys.ServerCA.Cert
	c.found.Endpoint, c.found.TLSServerName = c.config.Names.endpoint(c.record.ID)
	return verdict{v1alpha1.ReasonIssued, fmt.Sprintf("%s holds a credential that is valid until %s", where, entry.Expires.UTC().Format(time.RFC3339))}
}
