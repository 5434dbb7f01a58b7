package vault

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/openbao/openbao/api/v2"
)

// Engine reads and writes a workspace's KV engine for Slipway itself, with the same policies as the workspace's users.
type Engine struct {
	server    *Client
	workspace Workspace

	mu sync.Mutex
	// tokens caches the read token under false, and the write token under true.
	tokens    map[bool]string
	refreshAt time.Time
}

// Engine returns a workspace's engine. It sends no request.
func (c *Client) Engine(w Workspace) *Engine { return &Engine{server: c, workspace: w} }

// secretSettings are the writable fields of a secret's metadata.
type secretSettings struct {
	MaxVersions        int               `json:"max_versions"`
	CASRequired        bool              `json:"cas_required"`
	DeleteVersionAfter string            `json:"delete_version_after,omitempty"`
	CustomMetadata     map[string]string `json:"custom_metadata"`
}

type secretMetadata struct {
	secretSettings
	Created  time.Time `json:"created_time"`
	Current  int       `json:"current_version"`
	Versions map[int]struct {
		Created   time.Time `json:"created_time"`
		Destroyed bool      `json:"destroyed"`
		// DeletionTime is empty or a time. With delete_version_after, that time can be in the future.
		DeletionTime string `json:"deletion_time"`
	} `json:"versions"`

	// exists is false if there is no secret at the path.
	exists bool
}

// isDeleted reports whether the current version is deleted or destroyed.
func (m secretMetadata) isDeleted() bool {
	current := m.Versions[m.Current]
	deletionTime, err := time.Parse(time.RFC3339, current.DeletionTime)
	return current.Destroyed || (err == nil && deletionTime.Before(time.Now()))
}

// client returns an API client with the workspace's read token or write token.
func (e *Engine) client(ctx context.Context, write bool) (_ *api.Client, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if time.Now().After(e.refreshAt) {
		e.tokens = map[bool]string{}
		e.refreshAt = time.Now().Add(TokenTTL / 2)
	}
	if e.tokens[write] == "" {
		e.tokens[write], err = e.server.UserToken(ctx, e.workspace, write)
	}
	return e.server.WithToken(e.tokens[write]), err
}

// serverPath returns the server's path for a secret in a section of the KV API, such as data or metadata.
func (e *Engine) serverPath(section, secret string) string {
	return e.workspace.Mount() + "/" + section + "/" + secret
}

// read decodes the response's data field into result. A missing path is not an error.
func (e *Engine) read(ctx context.Context, serverPath string, query url.Values, result any) (found bool, err error) {
	client, err := e.client(ctx, false)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	resp, err := client.Logical().ReadRawWithDataWithContext(ctx, serverPath, query)
	if resp != nil {
		defer resp.Body.Close()
	}
	if StatusCode(err) == http.StatusNotFound {
		return false, nil
	}
	if err != nil {
		return false, OneLineError(err)
	}
	return true, json.NewDecoder(resp.Body).Decode(&struct {
		Data any `json:"data"`
	}{result})
}

func (e *Engine) write(ctx context.Context, serverPath string, body any) error {
	client, err := e.client(ctx, true)
	if err == nil {
		_, err = Write(ctx, client, serverPath, body)
	}
	return OneLineError(err)
}

func (e *Engine) delete(ctx context.Context, serverPath string) error {
	client, err := e.client(ctx, true)
	if err == nil {
		_, err = client.Logical().DeleteWithContext(ctx, serverPath)
	}
	return OneLineError(err)
}

// walk calls visit with the path of each secret under a folder, which is empty or ends in a slash.
func (e *Engine) walk(ctx context.Context, folder string, visit func(path string) error) error {
	names, err := e.list(ctx, e.serverPath("metadata", folder))
	if err != nil {
		return err
	}
	for _, name := range names {
		if strings.HasSuffix(name, "/") {
			err = e.walk(ctx, folder+name, visit)
		} else {
			err = visit(folder + name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// list returns the names in a folder. The name of a subfolder ends in a slash.
func (e *Engine) list(ctx context.Context, serverPath string) ([]string, error) {
	var list struct {
		Keys []string `json:"keys"`
	}
	_, err := e.read(ctx, serverPath, url.Values{"list": {"true"}}, &list)
	return list.Keys, err
}

func (e *Engine) readMetadata(ctx context.Context, path string) (m secretMetadata, err error) {
	m.exists, err = e.read(ctx, e.serverPath("metadata", path), nil, &m)
	return m, err
}

// readVersion returns the data of one version of a secret, or nil if that version has been deleted or destroyed.
func (e *Engine) readVersion(ctx context.Context, path string, version int) (json.RawMessage, error) {
	var stored struct {
		Data json.RawMessage `json:"data"`
	}
	_, err := e.read(ctx, e.serverPath("data", path), url.Values{"version": {strconv.Itoa(version)}}, &stored)
	return stored.Data, err
}
