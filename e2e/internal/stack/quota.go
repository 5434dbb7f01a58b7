package stack

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/apis/v1alpha1"
)

// WaitForUsage watches the workspace's quota until the usage of a limit is from least to most.
func (w Workspace) WaitForUsage(t *testing.T, name v1alpha1.LimitName, least, most int64) {
	t.Helper()
	const path = APIPath + "/workspacequotas"
	watchUntil(t, w.Login, path, v1alpha1.WorkspaceQuotaName, func(quota *v1alpha1.WorkspaceQuota) error {
		for _, limit := range quota.Status.Limits {
			if limit.Name == name && limit.Used != nil {
				return Expect(*limit.Used >= least && *limit.Used <= most, "%s has the usage %d", name, *limit.Used)
			}
		}
		return fmt.Errorf("the quota has no usage of %s", name)
	})
}

// VaultClient sends requests to a Vault from the test's own process, which is much cheaper than a command line.
type VaultClient struct {
	client *http.Client
	url    string
}

// Client returns a VaultClient for the login.
func (v VaultLogin) Client(t *testing.T) VaultClient {
	t.Helper()
	client, err := rest.HTTPClientFor(&rest.Config{
		Host: v.URL, BearerToken: v.Token, TLSClientConfig: rest.TLSClientConfig{CAFile: v.CAFile},
		Proxy: http.ProxyURL(nil),
	})
	require.NoError(t, err)
	return VaultClient{client, v.URL + "/v1/" + v1alpha1.VaultMount + "/"}
}

// VaultError is a response that reports a failure.
type VaultError struct {
	Code int
	Body string
}

func (e *VaultError) Error() string { return fmt.Sprint(e.Code, ": ", e.Body) }

// Put writes a secret with the one key "value".
func (c VaultClient) Put(ctx context.Context, path, value string) error {
	return c.Do(ctx, http.MethodPut, "data/"+path, map[string]any{"data": map[string]string{"value": value}})
}

// Do sends a request for a path under the engine, such as data/app. body may be nil.
func (c VaultClient) Do(ctx context.Context, method, path string, body any) error {
	var content bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&content).Encode(body); err != nil {
			return err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, &content)
	if err != nil {
		return err
	}
	resp, err := c.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode >= http.StatusBadRequest {
		return &VaultError{resp.StatusCode, string(answer)}
	}
	return err
}
