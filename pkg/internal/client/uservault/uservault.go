// Package uservault is the client for a workspace's Vault, with the rights of a workspace user.
package uservault

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/openbao/openbao/api/v2"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
)

// ErrNotFound means that there is no such secret, version or folder.
var ErrNotFound = errors.New("not found")

// Client reads and writes the secrets of one Vault.
type Client struct {
	logical *api.Logical
	kv      *api.KVv2
	// url and transport are for the audit log, which is Slipway's addition to the vault API.
	url       string
	transport http.RoundTripper
}

// Secret is one version of a secret.
type Secret struct {
	Version
	Values map[string][]byte
}

// Version is the metadata of one version of a secret.
type Version struct {
	Number  int       `json:"version"`
	Created time.Time `json:"created"`
	State   State     `json:"state,omitempty"`
}

// State says whether a Version can be read.
type State string

// A Deleted version can be undeleted, and a Destroyed one cannot.
const (
	Readable  State = ""
	Deleted   State = "deleted"
	Destroyed State = "destroyed"
)

func newVersion(v api.KVVersionMetadata) Version {
	version := Version{Number: v.Version, Created: v.CreatedTime}
	switch {
	case v.Destroyed:
		version.State = Destroyed
	case !v.DeletionTime.IsZero() && v.DeletionTime.Before(time.Now()):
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

// New returns a Client that sends the bearer token of a kcp login to server. The caller must have verified server.
func New(login *rest.Config, server *clientcmdapi.Cluster) (*Client, error) {
	transport, err := rest.TransportFor(&rest.Config{
		Host: server.Server,
		TLSClientConfig: rest.TLSClientConfig{
			ServerName: server.TLSServerName,
			CAData:     server.CertificateAuthorityData,
		},
		Proxy:               login.Proxy,
		BearerToken:         login.BearerToken,
		BearerTokenFile:     login.BearerTokenFile,
		ExecProvider:        login.ExecProvider,
		AuthProvider:        login.AuthProvider,
		AuthConfigPersister: login.AuthConfigPersister,
	})
	if err != nil {
		return nil, err
	}

	config := api.NewConfig()
	config.Address = server.Server
	config.HttpClient.Transport = transport
	config.MaxRetries = 0 // a retried write would create a second version
	config.DisableRedirects = true
	client, err := api.NewClient(config)
	if err != nil {
		return nil, err
	}
	client.SetWrappingLookupFunc(func(string, string) string { return "" }) // the default one reads the environment
	return &Client{client.Logical(), client.KVv2(v1alpha1.VaultMount), server.Server, transport}, nil
}

// ValidatePath rejects a path that the vault library would silently clean into a different one.
func ValidatePath(path string) error {
	for part := range strings.SplitSeq(path, "/") {
		if part == "" || part == "." || part == ".." {
			return fmt.Errorf("%q is not a path such as app/db: no part of it may be empty, or only dots", path)
		}
	}
	return nil
}

// statusError is an error response, without the vault library's multi-line framing.
type statusError struct {
	error
	code int
}

// StatusCode returns the HTTP status of an error response from a Client, or 0 for any other error.
func StatusCode(err error) int {
	status, _ := errors.AsType[statusError](err)
	return status.code
}

// convertError turns an error of the vault library into ErrNotFound or a statusError, if it is one of those.
func convertError(err error) error {
	response, isResponse := errors.AsType[*api.ResponseError](err)
	isBareNotFound := isResponse && response.StatusCode == http.StatusNotFound && len(response.Errors) == 0
	switch {
	case isBareNotFound, errors.Is(err, api.ErrSecretNotFound):
		return ErrNotFound
	case isResponse:
		return statusError{errors.New(strings.Join(response.Errors, "; ")), response.StatusCode}
	}
	return err
}

// PutOptions changes how Put writes.
type PutOptions struct {
	// Patch keeps the current version's other keys.
	Patch bool
	// IfVersion, if set, must be the current version. Zero means that there is no readable current version.
	IfVersion *int
}

// Put writes a new version, and returns its number.
func (c *Client) Put(ctx context.Context, path string, values map[string][]byte, options PutOptions) (int, error) {
	data := map[string]any{}
	for key, value := range values {
		data[key] = encode(value)
	}

	var kvOptions []api.KVOption
	if options.IfVersion != nil {
		expected := *options.IfVersion
		if expected == 0 {
			// To the server, a deleted version is still the current one. If this read fails, the write reports why.
			if versions, _ := c.Versions(ctx, path); Current(versions).State != Readable {
				expected = Current(versions).Number
			}
		}
		kvOptions = append(kvOptions, api.WithCheckAndSet(expected))
	}

	write := c.kv.Put
	if options.Patch {
		write = c.kv.Patch
	}
	written, err := write(ctx, path, data, kvOptions...)
	if err != nil {
		return 0, convertError(err)
	}
	return written.VersionMetadata.Version, nil
}

// Get reads one version of a secret. Version 0 means the current one.
func (c *Client) Get(ctx context.Context, path string, version int) (*Secret, error) {
	read, err := c.kv.GetVersion(ctx, path, version)
	if err != nil {
		return nil, convertError(err)
	}
	secret := &Secret{newVersion(*read.VersionMetadata), map[string][]byte{}}
	for key, stored := range read.Data {
		secret.Values[key] = decode(stored)
	}
	return secret, nil
}

// Versions returns the versions that a secret still has, oldest first.
func (c *Client) Versions(ctx context.Context, path string) ([]Version, error) {
	all, err := c.kv.GetVersionsAsList(ctx, path)
	versions := make([]Version, len(all))
	for i, v := range all {
		versions[i] = newVersion(v)
	}
	return versions, convertError(err)
}

// Delete deletes the given versions of a secret, or the current one if versions is empty.
func (c *Client) Delete(ctx context.Context, path string, versions []int) error {
	if len(versions) > 0 {
		return convertError(c.kv.DeleteVersions(ctx, path, versions))
	}
	return convertError(c.kv.Delete(ctx, path))
}

// Undelete undoes Delete.
func (c *Client) Undelete(ctx context.Context, path string, versions []int) error {
	return convertError(c.kv.Undelete(ctx, path, versions)) // without versions, the front picks the current one
}

// Destroy permanently removes the given versions of a secret, or the whole secret if versions is empty.
func (c *Client) Destroy(ctx context.Context, path string, versions []int) error {
	if len(versions) > 0 {
		return convertError(c.kv.Destroy(ctx, path, versions))
	}
	return convertError(c.kv.DeleteMetadata(ctx, path))
}
