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

// What a cluster logs in with: a token of this service account, for this audience and role.
const (
	LoginNamespace      = "slipway-system"
	LoginServiceAccount = "workspace-vault"
	LoginAudience       = "vault.slipway.internal"
	LoginRole           = "external-secrets"

	loginSubject = "system:serviceaccount:" + LoginNamespace + ":" + LoginServiceAccount
)

// Login is what one cluster may do in its workspace's engine.
type Login struct {
	Workspace Workspace
	Cluster   state.ID
	Write     bool
	// Paths are those of spec.secrets.paths.
	Paths []string
}

// Digest differs for any two Logins, and on any two servers.
func (l Login) Digest(serverID string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q %t %q", serverID, l.Workspace, l.Cluster, l.Write, l.Paths)))
}

func loginMount(id state.ID) string  { return "slipway/" + string(id) }
func loginPolicy(id state.ID) string { return "slipway-cluster-" + string(id) }

// LoginPath returns the path at which a cluster logs in.
func LoginPath(id state.ID) string { return "auth/" + loginMount(id) + "/login" }

func (l Login) policy() (policy, error) {
	paths, err := globs(l.Paths)
	granted := []rights{toRead}
	if l.Write {
		granted = append(granted, toWrite)
	}
	p := kvPolicy(l.Workspace.Mount(), paths, granted...)
	p.Path["auth/token/lookup-self"] = rule{[]string{"read"}} // by which External Secrets validates a store
	return p, err
}

// EnsureLogin makes or changes a cluster's login. The server checks a token against the public half of
// the cluster's key, and so never dials the cluster. A change reaches the tokens that it has issued.
func (c *Client) EnsureLogin(ctx context.Context, l Login, keys *state.Keys) error {
	granted, policyErr := l.policy()
	public, keyErr := publicKey(keys.ServiceAccountKey)
	if err := errors.Join(policyErr, keyErr); err != nil {
		return err
	}
	return c.asSlipway(ctx, func(client *api.Client) error {
		if err := granted.put(ctx, client, loginPolicy(l.Cluster)); err != nil {
			return err
		}
		method := &api.EnableAuthOptions{Type: "jwt", Description: "a Slipway cluster"}
		if err := UnlessMounted(client.Sys().EnableAuthWithOptionsWithContext(ctx, loginMount(l.Cluster), method)); err != nil {
			return err
		}
		if _, err := Write(ctx, client, "auth/"+loginMount(l.Cluster)+"/config", jwtConfig{PublicKeys: []string{public}}); err != nil {
			return err
		}
		_, err := Write(ctx, client, "auth/"+loginMount(l.Cluster)+"/role/"+LoginRole, jwtRole{
			Type: "jwt", UserClaim: "sub", Subject: loginSubject, Audiences: []string{LoginAudience},
			Policies: []string{loginPolicy(l.Cluster)}, NoDefaultPolicy: true, TokenType: "batch", TTL: TokenTTL.String(),
		})
		return err
	})
}

type jwtConfig struct {
	PublicKeys []string `json:"jwt_validation_pubkeys"`
}

type jwtRole struct {
	Type            string   `json:"role_type"`
	UserClaim       string   `json:"user_claim"`
	Subject         string   `json:"bound_subject"`
	Audiences       []string `json:"bound_audiences"`
	Policies        []string `json:"token_policies"`
	NoDefaultPolicy bool     `json:"token_no_default_policy"`
	TokenType       string   `json:"token_type"`
	TTL             string   `json:"token_ttl"`
}

func publicKey(privatePEM string) (string, error) {
	parsed, err := keyutil.ParsePrivateKeyPEM([]byte(privatePEM))
	private, ok := parsed.(*rsa.PrivateKey)
	if !ok {
		return "", errors.Join(errors.New("the service-account key is not an RSA key"), err)
	}
	der, err := x509.MarshalPKIXPublicKey(private.Public())
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})), err
}

// RevokeTokens takes all rights from a cluster's tokens, which is the quick part of RemoveLogin.
func (c *Client) RevokeTokens(ctx context.Context, id state.ID) error {
	return c.asSlipway(ctx, func(client *api.Client) error { return client.Sys().DeletePolicyWithContext(ctx, loginPolicy(id)) })
}

// RemoveLogin removes a cluster's login.
func (c *Client) RemoveLogin(ctx context.Context, id state.ID) error {
	if err := c.RevokeTokens(ctx, id); err != nil {
		return err
	}
	return c.asSlipway(ctx, func(client *api.Client) error {
		if err := removeEntity(ctx, client, id); err != nil {
			return err
		}
		return client.Sys().DisableAuthWithContext(ctx, loginMount(id))
	})
}

func removeEntity(ctx context.Context, client *api.Client, id state.ID) error {
	method, err := client.Logical().ReadWithContext(ctx, "sys/auth/"+loginMount(id))
	if Status(err) == http.StatusBadRequest { // there is no such login
		return nil
	} else if method == nil {
		return err
	}
	accessor, _ := method.Data["accessor"].(string)
	entity, err := Write(ctx, client, "identity/lookup/entity", struct {
		Name     string `json:"alias_name"`
		Accessor string `json:"alias_mount_accessor"`
	}{loginSubject, accessor})
	if entity == nil {
		return err
	}
	_, err = client.Logical().DeleteWithContext(ctx, fmt.Sprint("identity/entity/id/", entity.Data["id"]))
	return err
}
