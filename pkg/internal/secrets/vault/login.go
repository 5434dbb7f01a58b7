package vault

import (
	"context"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"

	"github.com/openbao/openbao/api/v2"
	"k8s.io/client-go/util/keyutil"

	"slipway.dev/slipway/pkg/internal/state"
)

// A cluster logs in with a token of this service account, for this audience and role.
const (
	LoginNamespace      = "slipway-system"
	LoginServiceAccount = "workspace-vault"
	LoginAudience       = "vault.slipway.internal"
	LoginRole           = "external-secrets"

	loginSubject = "system:serviceaccount:" + LoginNamespace + ":" + LoginServiceAccount
)

// Login describes one cluster's access to its workspace's engine.
type Login struct {
	Workspace Workspace
	Cluster   state.ID
	Write     bool
	// Paths is the Cluster's spec.secrets.paths.
	Paths []string
}

// Digest identifies a Login on one server. It changes with any field, and with the server.
func (l Login) Digest(serverID string) string {
	fields := fmt.Appendf(nil, "%q %q %q %t %q", serverID, l.Workspace, l.Cluster, l.Write, l.Paths)
	return fmt.Sprintf("%.8x", sha256.Sum256(fields))
}

func loginMount(id state.ID) string      { return "slipway/" + string(id) }
func loginPolicyName(id state.ID) string { return "slipway-cluster-" + string(id) }

// LoginPath returns the path at which a cluster logs in.
func LoginPath(id state.ID) string { return "auth/" + loginMount(id) + "/login" }

func (l Login) policy() (policy, error) {
	globs, err := policyGlobs(l.Paths)
	granted := []capabilitySet{readCapabilities}
	if l.Write {
		granted = append(granted, writeCapabilities)
	}
	p := kvPolicy(l.Workspace.Mount(), globs, granted...)
	p.Path["auth/token/lookup-self"] = rule{[]string{"read"}} // External Secrets calls it to validate a store
	return p, err
}

// EnsureLogin creates or updates a cluster's JWT auth method and its policy. The server verifies a token with the
// cluster's public key, so it never dials the cluster. A change also applies to tokens that have already been issued.
func (c *Client) EnsureLogin(ctx context.Context, l Login, keys *state.Keys) error {
	clusterPolicy, policyErr := l.policy()
	publicKey, keyErr := publicKeyPEM(keys.ServiceAccountKey)
	if err := errors.Join(policyErr, keyErr); err != nil {
		return err
	}

	mount := loginMount(l.Cluster)
	return c.withOwnToken(ctx, func(client *api.Client) error {
		if err := clusterPolicy.put(ctx, client, loginPolicyName(l.Cluster)); err != nil {
			return err
		}
		method := &api.EnableAuthOptions{Type: "jwt", Description: "a Slipway cluster"}
		if err := IgnoreAlreadyMounted(client.Sys().EnableAuthWithOptionsWithContext(ctx, mount, method)); err != nil {
			return err
		}
		_, err := Write(ctx, client, "auth/"+mount+"/config", params{"jwt_validation_pubkeys": []string{publicKey}})
		if err != nil {
			return err
		}
		_, err = Write(ctx, client, "auth/"+mount+"/role/"+LoginRole, params{
			"role_type":               "jwt",
			"user_claim":              "sub",
			"bound_subject":           loginSubject,
			"bound_audiences":         []string{LoginAudience},
			"token_policies":          []string{loginPolicyName(l.Cluster)},
			"token_no_default_policy": true,
			"token_type":              "batch",
			"token_ttl":               TokenTTL.String(),
		})
		return err
	})
}

func publicKeyPEM(privatePEM string) (string, error) {
	parsed, err := keyutil.ParsePrivateKeyPEM([]byte(privatePEM))
	private, ok := parsed.(*rsa.PrivateKey)
	if !ok {
		return "", errors.Join(errors.New("the service-account key is not an RSA key"), err)
	}
	der, err := x509.MarshalPKIXPublicKey(private.Public())
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})), err
}

// RevokeTokens deletes a cluster's policy, which leaves its tokens without rights. It is the fast first step of
// RemoveLogin.
func (c *Client) RevokeTokens(ctx context.Context, id state.ID) error {
	return c.withOwnToken(ctx, func(client *api.Client) error {
		return client.Sys().DeletePolicyWithContext(ctx, loginPolicyName(id))
	})
}

// RemoveLogin removes a cluster's policy, its identity and its auth method.
func (c *Client) RemoveLogin(ctx context.Context, id state.ID) error {
	if err := c.RevokeTokens(ctx, id); err != nil {
		return err
	}
	return c.withOwnToken(ctx, func(client *api.Client) error {
		if err := removeEntity(ctx, client, id); err != nil {
			return err
		}
		return client.Sys().DisableAuthWithContext(ctx, loginMount(id))
	})
}

// removeEntity deletes the identity entity that the server created when the cluster first logged in, if there is one.
func removeEntity(ctx context.Context, client *api.Client, id state.ID) error {
	method, err := client.Logical().ReadWithContext(ctx, "sys/auth/"+loginMount(id))
	if StatusCode(err) == http.StatusBadRequest { // the auth method does not exist
		return nil
	}
	if method == nil {
		return err
	}

	accessor, _ := method.Data["accessor"].(string)
	entity, err := Write(ctx, client, "identity/lookup/entity",
		params{"alias_name": loginSubject, "alias_mount_accessor": accessor})
	if entity == nil {
		return err
	}
	_, err = client.Logical().DeleteWithContext(ctx, fmt.Sprint("identity/entity/id/", entity.Data["id"]))
	return err
}
