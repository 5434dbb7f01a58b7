// Package vault is Slipway's client for an OpenBao or Vault server. It manages these objects there:
//
//	slipway/<logical cluster>                   a workspace's KV version 2 engine
//	slipway/_deleted                            copies of deleted versions, for backups
//	slipway/_usage                              the size of each engine and secret, for the limits
//	slipway-workspace-<logical cluster>-read    the policy for the workspace's users who read
//	slipway-workspace-<logical cluster>-write   the policy for the workspace's users who write
//	auth/slipway/<cluster id>                   a cluster's JWT auth method
//	slipway-cluster-<cluster id>                that cluster's policy
//
// The front creates tokens for users, and clusters log in for theirs. All are batch tokens: the server does not store
// them, so none is left behind, and each loses its rights when its policy is deleted.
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

// Client talks to one server, with Slipway's own login.
type Client struct {
	server    state.VaultServer
	url       *url.URL
	transport *http.Transport
	anonymous *api.Client

	mu sync.Mutex
	// token is from the last AppRole login, and is reused until refreshAt.
	token     string
	refreshAt time.Time
}

// NewCached returns a cache of the Client for the server that the provider last published.
func NewCached(dir state.Dir) *filecache.Value[Client] {
	return filecache.New(func() (*Client, error) {
		server, err := state.Read[state.VaultServer](dir.VaultFile())
		if errors.Is(err, os.ErrNotExist) {
			return nil, ErrNoServer
		}
		if err != nil {
			return nil, err
		}
		return New(*server)
	}, dir.VaultFile())
}

// Publish records the server in the state folder, for the front and the keepers.
func Publish(dir state.Dir, server state.VaultServer) error {
	if current, err := state.Read[state.VaultServer](dir.VaultFile()); err == nil && *current == server {
		return nil
	}
	return state.Write(dir.VaultFile(), &server)
}

// New returns a Client for a server. It sends no request.
func New(server state.VaultServer) (*Client, error) {
	tlsConfig := &tls.Config{MinVersion: tls.VersionTLS12}
	if server.CA != "" {
		tlsConfig.RootCAs = x509.NewCertPool()
		if !tlsConfig.RootCAs.AppendCertsFromPEM([]byte(server.CA)) {
			return nil, errors.New("the vault server's authority holds no certificate in PEM")
		}
	}
	transport := &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		TLSClientConfig:       tlsConfig,
		TLSHandshakeTimeout:   requestTimeout,
		ResponseHeaderTimeout: requestTimeout,
		MaxIdleConnsPerHost:   16,
		IdleConnTimeout:       10 * time.Second,
	}
	serverURL, err := url.Parse(server.URL)
	if err != nil {
		return nil, err
	}

	config := api.NewConfig()
	config.Address = server.URL
	config.HttpClient.Transport = transport
	config.MaxRetries = 0
	config.Timeout = requestTimeout
	anonymous, err := api.NewClient(config)
	if err != nil {
		return nil, err
	}
	anonymous.SetWrappingLookupFunc(func(string, string) string { return "" }) // the default one reads the environment
	return &Client{server: server, url: serverURL, transport: transport, anonymous: anonymous}, nil
}

// Close closes the idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// WithToken returns the vault library's client, with a token. With "", the client is anonymous.
func (c *Client) WithToken(token string) *api.Client {
	client := c.anonymous.WithRequestCallbacks() // a shallow copy, with a token of its own
	client.SetToken(token)
	return client
}

// withOwnToken calls do with Slipway's own token. If the server answers 403, it calls do once more, after a new login.
func (c *Client) withOwnToken(ctx context.Context, do func(*api.Client) error) (err error) {
	for _, forceLogin := range []bool{false, true} {
		var token string
		if token, err = c.ensureToken(ctx, forceLogin); err != nil {
			return err
		}
		if err = do(c.WithToken(token)); StatusCode(err) != http.StatusForbidden {
			break
		}
	}
	return OneLineError(err)
}

// ensureToken returns the token from the operator's file, or else a token of the AppRole, for which it logs in as
// needed.
func (c *Client) ensureToken(ctx context.Context, forceLogin bool) (string, error) {
	if c.server.TokenFile != "" {
		return ReadSecretFile(c.server.TokenFile)
	}
	c.mu.Lock()
	token, refreshAt := c.token, c.refreshAt
	c.mu.Unlock()
	if !forceLogin && time.Now().Before(refreshAt) {
		return token, nil
	}

	role := c.server.AppRole
	response, err := Write(ctx, c.anonymous, "auth/approle/login",
		params{"role_id": role.RoleID, "secret_id": role.SecretID})
	if token, err = tokenFrom(response, err); err != nil {
		return "", fmt.Errorf("log in to the vault server: %w", OneLineError(err))
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.token = token
	c.refreshAt = time.Now().Add(time.Duration(response.Auth.LeaseDuration) * time.Second / 2)
	return token, nil
}

// ReadSecretFile returns the token or key in a file, whatever encoding and whitespace an editor has saved it with.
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

// params is a JSON object of the server's API.
type params map[string]any

// Write sends body, as JSON, to a path.
func Write(ctx context.Context, client *api.Client, path string, body any) (*api.Secret, error) {
	raw, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	return client.Logical().WriteBytesWithContext(ctx, path, raw)
}

// Health returns the server's id, which changes when its storage is replaced. It fails if the server cannot serve.
func (c *Client) Health(ctx context.Context) (serverID string, err error) {
	health, err := c.anonymous.Sys().HealthWithContext(ctx)
	switch {
	case err != nil:
		return "", OneLineError(err)
	case !health.Initialized:
		return "", errors.New("the vault server is not initialized")
	case health.Sealed:
		return "", errors.New("the vault server is sealed")
	}
	return health.ClusterID, nil
}

// Renew checks Slipway's own token. If that comes from the operator's file and is renewable, Renew extends it.
func (c *Client) Renew(ctx context.Context) error {
	return c.withOwnToken(ctx, func(client *api.Client) error {
		self, err := client.Auth().Token().LookupSelfWithContext(ctx)
		if renewable, _ := self.TokenIsRenewable(); err == nil && renewable && c.server.TokenFile != "" {
			_, err = client.Auth().Token().RenewSelfWithContext(ctx, 0)
		}
		return err
	})
}
