// Package uservault is what a workspace's user does with its Vault.
package uservault

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/openbao/openbao/api/v2"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
)

// ErrNotFound means that there is no such secret, version or folder.
var ErrNotFound = errors.New("not found")

// Client reaches one Vault.
type Client struct {
	logical *api.Logical
	kv      *api.KVv2
	// url and transport are for what the server's own client has no call for.
	url       string
	transport http.RoundTripper
}

// Secret is one version of a secret.
type Secret struct {
	Version
	Values map[string][]byte
}

// Version describes one.
type Version struct {
	Number  int       `json:"version"`
	Created time.Time `json:"created"`
	State   State     `json:"state,omitempty"`
}

// State is that of a Version.
type State string

// The states. A version that is Deleted can be undeleted.
const (
	Readable  State = ""
	Deleted   State = "deleted"
	Destroyed State = "destroyed"
)

func versionOf(v api.KVVersionMetadata) Version {
	version := Version{Number: v.Version, Created: v.CreatedTime}
	if v.Destroyed {
		version.State = Destroyed
	} else if !v.DeletionTime.IsZero() && v.DeletionTime.Before(time.Now()) {
		version.State = Deleted
	}
	return version
}

// Current returns the newest of a secret's Versions, or the zero Version if it has only metadata.
func Current(versions []Version) Version {
	if len(versions) == 0 {
		return Version{}
	}
	return versions[len(versions)-1]
}

// New returns a Client that sends the bearer token of a kcp login to a Vault's server, which the caller has verified.
func New(login *rest.Config, server *clientcmdapi.Cluster) (*Client, error) {
	transport, err := rest.TransportFor(&rest.Config{
		Host: server.Server, Proxy: login.Proxy,
		TLSClientConfig: rest.TLSClientConfig{ServerName: server.TLSServerName, CAData: server.CertificateAuthorityData},
		BearerToken:     login.BearerToken, BearerTokenFile: login.BearerTokenFile,
		ExecProvider: login.ExecProvider, AuthProvider: login.AuthProvider, AuthConfigPersister: login.AuthConfigPersister,
	})
	if err != nil {
		return nil, err
	}
	config := api.NewConfig()
	// A write that is repeated would make a second version.
	config.Address, config.HttpClient.Transport, config.MaxRetries, config.DisableRedirects = server.Server, transport, 0, true
	client, err := api.NewClient(config)
	if err != nil {
		return nil, err
	}
	client.SetWrappingLookupFunc(func(string, string) string { return "" }) // the default one reads the environment
	return &Client{logical: client.Logical(), kv: client.KVv2(v1alpha1.VaultMount), url: server.Server, transport: transport}, nil
}

// CheckPath refuses what the library would quietly turn into another path.
func CheckPath(path string) error {
	if slices.ContainsFunc(strings.Split(path, "/"), func(part string) bool { return part == "" || part == "." || part == ".." }) {
		return fmt.Errorf("%q is not a path such as app/db: no part of it may be empty, or only dots", path)
	}
	return nil
}

// Refusal is the vault's answer to a request that it did not carry out.
type Refusal struct {
	Code    int
	Message string
}

func (r Refusal) Error() string { return r.Message }

func explain(err error) error {
	answer, ok := errors.AsType[*api.ResponseError](err)
	switch {
	case errors.Is(err, api.ErrSecretNotFound), ok && answer.StatusCode == http.StatusNotFound && len(answer.Errors) == 0:
		return ErrNotFound
	case ok:
		return Refusal{answer.StatusCode, strings.Join(answer.Errors, "; ")}
	}
	return err
}

// Write says how to write.
type Write struct {
	// Patch keeps the keys that are not given.
	Patch bool
	// IfVersion, if set, has to be the current version. Zero is none, or one that cannot be read.
	IfVersion *int
}

// Put writes a new version, and returns its number.
func (c *Client) Put(ctx context.Context, path string, values map[string][]byte, how Write) (int, error) {
	data := map[string]any{}
	for key, value := range values {
		data[key] = encode(value)
	}
	write, options := c.kv.Put, []api.KVOption(nil)
	if how.Patch {
		write = c.kv.Patch
	}
	if how.IfVersion != nil {
		expected := *how.IfVersion
		if expected == 0 {
			// The server counts a deleted version too. If this read fails, the write says what is wrong.
			if versions, _ := c.Versions(ctx, path); Current(versions).State != Readable {
				expected = Current(versions).Number
			}
		}
		options = append(options, api.WithCheckAndSet(expected))
	}
	written, err := write(ctx, path, data, options...)
	if err != nil {
		return 0, explain(err)
	}
	return written.VersionMetadata.Version, nil
}

// Get reads a version. Zero is the current one.
func (c *Client) Get(ctx context.Context, path string, version int) (*Secret, error) {
	read, err := c.kv.GetVersion(ctx, path, version)
	if err != nil {
		return nil, explain(err)
	}
	secret := &Secret{versionOf(*read.VersionMetadata), map[string][]byte{}}
	for key, stored := range read.Data {
		secret.Values[key] = decode(stored)
	}
	return secret, nil
}

// Versions returns those that are kept, oldest first.
func (c *Client) Versions(ctx context.Context, path string) ([]Version, error) {
	all, err := c.kv.GetVersionsAsList(ctx, path)
	versions := make([]Version, len(all))
	for i, v := range all {
		versions[i] = versionOf(v)
	}
	return versions, explain(err)
}

// Delete deletes versions of a secret or, given none, the current one.
func (c *Client) Delete(ctx context.Context, path string, versions []int) error {
	if len(versions) > 0 {
		return explain(c.kv.DeleteVersions(ctx, path, versions))
	}
	return explain(c.kv.Delete(ctx, path))
}

// Undelete undoes Delete.
func (c *Client) Undelete(ctx context.Context, path string, versions []int) error {
	return explain(c.kv.Undelete(ctx, path, versions)) // given none, the front picks the current one
}

// Destroy removes versions of a secret for good or, given none, the whole secret.
func (c *Client) Destroy(ctx context.Context, path string, versions []int) error {
	if len(versions) > 0 {
		return explain(c.kv.Destroy(ctx, path, versions))
	}
	return explain(c.kv.DeleteMetadata(ctx, path))
}
