// Package vault is what Slipway keeps in an OpenBao or Vault server, and the way there.
//
//	slipway/<logical cluster>                      a workspace's KV version 2 engine
//	slipway/_deleted                               copies of deleted versions, for backups
//	slipway-workspace-<logical cluster>-read       the policies of its users, for whom the front
//	slipway-workspace-<logical cluster>-write      makes tokens
//	auth/slipway/<cluster id>                      a cluster's JWT login
//	slipway-cluster-<cluster id>                   its policy
//
// The tokens of users and clusters are batch tokens. The server stores none, so none is left behind,
// and each loses all its rights with its policy.
package vault

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/openbao/openbao/api/v2"

	"slipway.dev/slipway/pkg/internal/files/filecache"
	"slipway.dev/slipway/pkg/internal/files/textfile"
	"slipway.dev/slipway/pkg/internal/state"
)

// requestTimeout bounds the wait for a server that hangs.
const requestTimeout = 15 * time.Second

// ErrNoServer means that the provider has not published a server.
var ErrNoServer = errors.New("this installation has no vault server yet")

// Client is Slipway's own way to a server.
type Client struct {
	server    state.VaultServer
	url       *url.URL
	transport *http.Transport
	anonymous *api.Client

	mu sync.Mutex
	// token is from the AppRole, and is used until stale.
	token string
	stale time.Time
}

// Follow returns a Client for the server that the provider last published.
func Follow(dir state.Dir) *filecache.Value[Client] {
	return filecache.New(func() (*Client, error) {
		server, err := state.Read[state.VaultServer](dir.VaultFile())
		if errors.Is(err, os.ErrNotExist) {
			return nil, ErrNoServer
		} else if err != nil {
			return nil, err
		}
		return New(*server)
	}, dir.VaultFile())
}

// Publish names the server for the front and the keepers.
func Publish(dir state.Dir, server state.VaultServer) error {
	if current, err := state.Read[state.VaultServer](dir.VaultFile()); err == nil && *current == server {
		return nil
	}
	return state.Write(dir.VaultFile(), &server)
}

// New makes no request.
func New(server state.VaultServer) (*Client, error) {
	c := &Client{server: server, transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12}, TLSHandshakeTimeout: requestTimeout,
		ResponseHeaderTimeout: requestTimeout, MaxIdleConnsPerHost: 16, IdleConnTimeout: 10 * time.Second,
	}}
	if server.CA != "" {
		c.transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !c.transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(server.CA)) {
			return nil, errors.New("the vault server's authority holds no certificate in PEM")
		}
	}
	var err error
	if c.url, err = url.Parse(server.URL); err != nil {
		return nil, err
	}
	config := api.NewConfig()
	config.Address, config.HttpClient.Transport, config.MaxRetries, config.Timeout = server.URL, c.transport, 0, requestTimeout
	if c.anonymous, err = api.NewClient(config); err != nil {
		return nil, err
	}
	c.anonymous.SetWrappingLookupFunc(func(string, string) string { return "" }) // the default one reads the environment
	return c, nil
}

// Close closes the connections that are idle.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Anonymous returns the library's client, with no token.
func (c *Client) Anonymous() *api.Client { return c.anonymous }

// With returns the library's client, with a token.
func (c *Client) With(token string) *api.Client {
	client := c.anonymous.WithRequestCallbacks() // a shallow copy, with a token of its own
	client.SetToken(token)
	return client
}

// asSlipway calls do under Slipway's own login, and once more with a new token if the server refuses.
func (c *Client) asSlipway(ctx context.Context, do func(*api.Client) error) (err error) {
	for _, fresh := range []bool{false, true} {
		var token string
		if token, err = c.login(ctx, fresh); err != nil {
			return err
		}
		if err = do(c.With(token)); Status(err) != http.StatusForbidden {
			break
		}
	}
	return Brief(err)
}

func (c *Client) login(ctx context.Context, fresh bool) (string, error) {
	if c.server.TokenFile != "" {
		return ReadSecretFile(c.server.TokenFile)
	}
	c.mu.Lock()
	token, usable := c.token, !fresh && time.Now().Before(c.stale)
	c.mu.Unlock()
	if usable {
		return token, nil
	}
	answer, err := Write(ctx, c.anonymous, "auth/approle/login", struct {
		RoleID   string `json:"role_id"`
		SecretID string `json:"secret_id"`
	}(c.server.AppRole))
	if token, _ = answer.TokenID(); token == "" {
		return "", fmt.Errorf("log in to the vault server: %w", Brief(orNoToken(err)))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.token, c.stale = token, time.Now().Add(time.Duration(answer.Auth.LeaseDuration)*time.Second/2)
	return token, nil
}

// ReadSecretFile returns the token or key that a file holds, however an editor has saved it.
func ReadSecretFile(path string) (string, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return "", err
	}
	text = textfile.Trim(text)
	if text == "" || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s has to hold one word of ASCII, and nothing else", path)
	}
	return text, nil
}

// Write sends a struct to a path.
func Write(ctx context.Context, client *api.Client, path string, body any) (*api.Secret, error) {
	raw, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	return client.Logical().WriteBytesWithContext(ctx, path, raw)
}

// Health returns the server's own id, which a new storage changes, or why it cannot serve.
func (c *Client) Health(ctx context.Context) (serverID string, err error) {
	health, err := c.anonymous.Sys().HealthWithContext(ctx)
	switch {
	case err != nil:
		return "", Brief(err)
	case !health.Initialized:
		return "", errors.New("the vault server is not initialised")
	case health.Sealed:
		return "", errors.New("the vault server is sealed")
	}
	return health.ClusterID, nil
}

// Renew checks Slipway's login, and extends it if it is the operator's token and can be extended.
func (c *Client) Renew(ctx context.Context) error {
	return c.asSlipway(ctx, func(client *api.Client) error {
		self, err := client.Auth().Token().LookupSelfWithContext(ctx)
		if renewable, _ := self.TokenIsRenewable(); err == nil && renewable && c.server.TokenFile != "" {
			_, err = client.Auth().Token().RenewSelfWithContext(ctx, 0)
		}
		return err
	})
}
