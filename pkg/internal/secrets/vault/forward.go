package vault

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

const (
	// TokenHeader is the header in which vault clients send their token.
	TokenHeader = "X-Vault-Token" //nolint:gosec // a header's name
	// MaxBodyBytes is below the server's limit of 1 MiB for a string and for an entry, to allow for what it adds.
	MaxBodyBytes = 1000 << 10
)

// ErrUnavailable means that the server did not answer, or is sealed.
var ErrUnavailable = errors.New("the vault server does not answer: try again")

// Forward proxies a tenant's request to path on the server. It passes on only the method, the body, the content type
// and the query parameters of the KV API. It always writes a response, and the only error is ErrUnavailable.
func (c *Client) Forward(w http.ResponseWriter, r *http.Request, path, token string) error {
	if r.Header.Get("X-Vault-Wrap-Ttl") != "" {
		WriteError(w, http.StatusBadRequest, "wrapped responses are not supported")
		return nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxBodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		WriteError(w, http.StatusRequestEntityTooLarge,
			fmt.Sprintf("a secret can be at most %d KiB, as JSON", MaxBodyBytes>>10))
		return nil
	}
	if err != nil {
		WriteError(w, http.StatusBadRequest, "cannot read the request: "+err.Error())
		return nil // the server is not at fault
	}

	target := c.targetURL(path, r.URL.Query())
	req, err := http.NewRequestWithContext(r.Context(), r.Method, target, bytes.NewReader(body))
	if err != nil {
		WriteError(w, http.StatusBadRequest, err.Error())
		return nil
	}
	req.Header = http.Header{"X-Vault-Request": {"true"}, "Content-Type": r.Header["Content-Type"]}
	if token != "" {
		req.Header.Set(TokenHeader, token)
	}

	resp, err := c.transport.RoundTrip(req)
	if err == nil {
		defer resp.Body.Close()
	}
	// A redirect comes from a standby server. A client that followed it would send its own token there.
	if err != nil || resp.StatusCode/100 == 3 || resp.StatusCode > http.StatusNotImplemented {
		writeUnavailable(w)
		return ErrUnavailable
	}
	writeHeader(w, resp.StatusCode)
	_, _ = io.Copy(w, resp.Body) // a client cannot mistake truncated JSON for a whole response
	return nil
}

// targetURL returns the server's URL for path, with only the KV API's parameters from query.
func (c *Client) targetURL(path string, query url.Values) string {
	allowed := url.Values{}
	for _, name := range []string{"version", "depth", "list", "scan", "after", "limit"} {
		if value := query.Get(name); value != "" {
			allowed.Set(name, value)
		}
	}
	target := *c.url
	target.Path = strings.TrimSuffix(target.Path, "/") + "/v1/" + path
	target.RawPath = ""
	target.RawQuery = allowed.Encode()
	return target.String()
}

// WriteError writes an error response in the server's format.
func WriteError(w http.ResponseWriter, status int, message string) {
	WriteJSON(w, status, params{"errors": []string{message}})
}

func writeUnavailable(w http.ResponseWriter) {
	WriteError(w, http.StatusServiceUnavailable, ErrUnavailable.Error())
}

// WriteJSON writes a JSON response with the server's headers.
func WriteJSON(w http.ResponseWriter, status int, body any) {
	writeHeader(w, status)
	_ = json.NewEncoder(w).Encode(body) //nolint:errchkjson // it fails only when the client has gone
}

func writeHeader(w http.ResponseWriter, status int) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
}
