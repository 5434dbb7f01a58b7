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
	"unicode"
	"unicode/utf8"
)

const (
	// TokenHeader is where the server's clients put their token.
	TokenHeader = "X-Vault-Token" //nolint:gosec // a header's name
	// maxBody leaves room, under the server's 1 MiB for a string and an entry, for what it adds.
	maxBody = 1000 << 10
	maxPath = 1024
)

// ErrUnavailable means that the server did not answer, or is sealed.
var ErrUnavailable = errors.New("the vault server does not answer: try again")

// KVPath returns where the workspace's engine has what follows the name of a mount in a tenant's
// request, such as data/app. The result cannot lead out of the engine, or to its settings.
func (w Workspace) KVPath(rest string) (string, error) {
	section, _, _ := strings.Cut(rest, "/")
	if toRead[section] == nil && toWrite[section] == nil && toDestroy[section] == nil {
		return "", fmt.Errorf("%q is not served: this is a KV version 2 engine, whose secrets are under data/ and metadata/", section)
	}
	if err := checkPath(rest); err != nil {
		return "", err
	}
	return w.Mount() + "/" + rest, nil
}

func checkPath(path string) error {
	if len(path) > maxPath || !utf8.ValidString(path) || strings.ContainsFunc(path, unicode.IsControl) {
		return fmt.Errorf("a path has to be text of at most %d bytes, with no control characters", maxPath)
	}
	for part := range strings.SplitSeq(strings.TrimSuffix(path, "/"), "/") {
		if part == "" || part == "." || part == ".." {
			return errors.New("no part of a path may be empty, . or ..") //nolint:revive,staticcheck // the dots are a name
		}
	}
	return nil
}

// Forward answers a tenant's request with the server's answer at path. Of the request, only the
// method, the body and the parameters of a KV engine go on. With ErrUnavailable, it has said that too.
func (c *Client) Forward(w http.ResponseWriter, r *http.Request, path, token string) error {
	if r.Header.Get("X-Vault-Wrap-Ttl") != "" {
		Refuse(w, http.StatusBadRequest, "answers are not wrapped here")
		return nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		Refuse(w, http.StatusRequestEntityTooLarge, fmt.Sprintf("a secret can be at most %d KiB, as JSON", maxBody>>10))
		return nil // the server is not at fault
	}
	target, query := *c.url, url.Values{}
	for _, name := range []string{"version", "depth", "list", "scan", "after", "limit"} {
		if value := r.URL.Query().Get(name); value != "" {
			query.Set(name, value)
		}
	}
	target.Path, target.RawPath, target.RawQuery = strings.TrimSuffix(target.Path, "/")+"/v1/"+path, "", query.Encode()
	out, err := http.NewRequestWithContext(r.Context(), r.Method, target.String(), bytes.NewReader(body))
	if err != nil {
		Refuse(w, http.StatusBadRequest, err.Error())
		return nil
	}
	out.Header = http.Header{"X-Vault-Request": {"true"}, "Content-Type": r.Header["Content-Type"]}
	if token != "" {
		out.Header.Set(TokenHeader, token)
	}
	resp, err := c.transport.RoundTrip(out)
	if err == nil {
		defer resp.Body.Close()
	}
	// A redirect is a standby's. A client that followed it would take its own token there.
	if err != nil || resp.StatusCode/100 == 3 || resp.StatusCode > http.StatusNotImplemented {
		Refuse(w, http.StatusServiceUnavailable, ErrUnavailable.Error())
		return ErrUnavailable
	}
	writeHeader(w, resp.StatusCode)
	_, _ = io.Copy(w, resp.Body) // JSON that is cut short cannot be read as whole
	return nil
}

// Refuse answers with an error that the server's clients understand.
func Refuse(w http.ResponseWriter, status int, message string) {
	Answer(w, status, struct {
		Errors []string `json:"errors"`
	}{[]string{message}})
}

// Answer answers as the server would.
func Answer(w http.ResponseWriter, status int, body any) {
	writeHeader(w, status)
	_ = json.NewEncoder(w).Encode(body) //nolint:errchkjson // it fails only when the client has gone
}

func writeHeader(w http.ResponseWriter, status int) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
}
