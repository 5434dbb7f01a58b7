package uservault

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/openbao/openbao/api/v2"

	"slipway.dev/slipway/apis/v1alpha1"
)

// CopyAuditLog writes the last tail entries of the Vault's audit log to out, or all if tail is -1. A path selects the
// entries of that secret and of the secrets under it. If a host does not answer, CopyAuditLog writes the other hosts'
// entries, and returns an error.
func (c *Client) CopyAuditLog(ctx context.Context, path string, tail int, out io.Writer) error {
	query := url.Values{"path": {path}, "tail": {strconv.Itoa(tail)}}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.url+v1alpha1.AuditLogPath+"?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if err := (&api.Response{Response: resp}).Error(); err != nil {
		return convertError(err)
	}

	if _, err := io.Copy(out, resp.Body); err != nil {
		return err
	}
	if missing := resp.Header.Get(v1alpha1.MissingHostsHeader); missing != "" {
		return fmt.Errorf("the log lacks the entries of hosts that do not answer (%s): try again later", missing)
	}
	return nil
}
