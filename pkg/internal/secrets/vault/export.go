package vault

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/openbao/openbao/api/v2"
)

// unfinished is the only custom metadata of a secret that Import is writing.
const unfinished = "slipway.dev/importing"

// Secret is all that can be read of one path. It is the same for OpenBao and Vault.
type Secret struct {
	Settings settings `json:"settings"`
	Current  int      `json:"current"`
	// Versions lacks those that have been deleted.
	Versions map[int]json.RawMessage `json:"versions"`
	// Deleted holds those that have been deleted, and can be undeleted.
	Deleted map[int]json.RawMessage `json:"deleted,omitempty"`
}

type settings struct {
	MaxVersions        int               `json:"max_versions"`
	CASRequired        bool              `json:"cas_required"`
	DeleteVersionAfter string            `json:"delete_version_after,omitempty"`
	Custom             map[string]string `json:"custom_metadata"`
}

type metadata struct {
	settings
	Current  int `json:"current_version"`
	Versions map[int]struct {
		Created   time.Time `json:"created_time"`
		Destroyed bool      `json:"destroyed"`
		// Deletion is empty or a time, which delete_version_after puts in the future.
		Deletion string `json:"deletion_time"`
	} `json:"versions"`
}

// Engine copies secrets out of a workspace's engine and into it, with the rights of its users.
type Engine struct {
	server    *Client
	workspace Workspace

	mu sync.Mutex
	// tokens are by whether they write.
	tokens map[bool]string
	stale  time.Time
}

// Engine returns a workspace's engine.
func (c *Client) Engine(w Workspace) *Engine { return &Engine{server: c, workspace: w} }

func (e *Engine) client(ctx context.Context, write bool) (_ *api.Client, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if time.Now().After(e.stale) {
		e.tokens, e.stale = map[bool]string{}, time.Now().Add(TokenTTL/2)
	}
	if e.tokens[write] == "" {
		e.tokens[write], err = e.server.UserToken(ctx, e.workspace, write)
	}
	return e.server.With(e.tokens[write]), err
}

// path returns where the server has a secret in a section of the engine, such as data.
func (e *Engine) path(section, secret string) string {
	return e.workspace.Mount() + "/" + section + "/" + secret
}

// read decodes an answer's data, unless there is no such path.
func (e *Engine) read(ctx context.Context, path string, query map[string][]string, into any) (found bool, err error) {
	client, err := e.client(ctx, false)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	resp, err := client.Logical().ReadRawWithDataWithContext(ctx, path, query)
	if resp != nil {
		defer resp.Body.Close()
	}
	if Status(err) == http.StatusNotFound {
		return false, nil
	} else if err != nil {
		return false, Brief(err)
	}
	return true, json.NewDecoder(resp.Body).Decode(&struct {
		Data any `json:"data"`
	}{into})
}

func (e *Engine) write(ctx context.Context, path string, body any) error {
	client, err := e.client(ctx, true)
	if err == nil {
		_, err = Write(ctx, client, path, body)
	}
	return Brief(err)
}

func (e *Engine) list(ctx context.Context, folder string) ([]string, error) {
	var list struct {
		Keys []string `json:"keys"`
	}
	_, err := e.read(ctx, folder, map[string][]string{"list": {"true"}}, &list)
	return list.Keys, err
}

type values struct {
	Data json.RawMessage `json:"data"`
}

// readVersion returns nil for a version that has been deleted or destroyed.
func (e *Engine) readVersion(ctx context.Context, path string, version int) (json.RawMessage, error) {
	var stored values
	_, err := e.read(ctx, e.path("data", path), map[string][]string{"version": {strconv.Itoa(version)}}, &stored)
	return stored.Data, err
}

// Export calls each with every secret.
func (e *Engine) Export(ctx context.Context, each func(path string, secret Secret) error) error {
	return e.export(ctx, "", each)
}

func (e *Engine) export(ctx context.Context, folder string, each func(string, Secret) error) error {
	names, err := e.list(ctx, e.path("metadata", folder))
	if err != nil {
		return err
	}
	for _, name := range names {
		step := e.exportSecret
		if strings.HasSuffix(name, "/") {
			step = e.export
		}
		if err := step(ctx, folder+name, each); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) exportSecret(ctx context.Context, path string, each func(string, Secret) error) error {
	var about metadata
	found, err := e.read(ctx, e.path("metadata", path), nil, &about)
	if !found || err != nil {
		return err
	}
	secret := Secret{Settings: about.settings, Current: about.Current, Versions: map[int]json.RawMessage{}}
	for version := range about.Versions {
		data, err := e.readVersion(ctx, path, version)
		if err != nil {
			return err
		}
		if data != nil {
			secret.Versions[version] = data
		}
	}
	if len(secret.Versions) < len(about.Versions) {
		if secret.Deleted, err = e.readCopies(ctx, path, about); err != nil {
			return err
		}
		// A version that has been undeleted still has its copy.
		maps.DeleteFunc(secret.Deleted, func(version int, _ json.RawMessage) bool { return secret.Versions[version] != nil })
	}
	return each(path, secret)
}

type versionList struct {
	Versions []int `json:"versions"`
}

// Import writes a secret with the numbers that its versions had, unless the path has one of its own. It
// can be killed and run again.
func (e *Engine) Import(ctx context.Context, path string, secret Secret) (written bool, err error) {
	var about metadata
	found, err := e.read(ctx, e.path("metadata", path), nil, &about)
	if err != nil || (found && about.Custom[unfinished] == "") {
		return false, err
	}
	kept := map[int]json.RawMessage{}
	maps.Copy(kept, secret.Versions)
	maps.Copy(kept, secret.Deleted)
	// With room for every version that it has, whatever its own limit is by now.
	oldest := slices.Min(append(slices.Collect(maps.Keys(kept)), secret.Current))
	room := settings{MaxVersions: secret.Current - oldest + 1, Custom: map[string]string{unfinished: "true"}}
	if err := e.write(ctx, e.path("metadata", path), room); err != nil {
		return false, err
	}
	var gone []int
	for version := 1; version <= secret.Current; version++ {
		data := kept[version]
		if data == nil {
			data = json.RawMessage("{}")
			if version >= oldest {
				gone = append(gone, version)
			}
		}
		if version > about.Current {
			if err := e.write(ctx, e.path("data", path), values{data}); err != nil {
				return false, err
			}
		}
	}
	if len(gone) > 0 {
		if err := e.write(ctx, e.path("destroy", path), versionList{gone}); err != nil {
			return false, err
		}
	}
	if deleted := slices.Collect(maps.Keys(secret.Deleted)); len(deleted) > 0 {
		if err := e.copyBeforeDelete(ctx, path, deleted); err != nil {
			return false, err
		}
		if err := e.write(ctx, e.path("delete", path), versionList{deleted}); err != nil {
			return false, err
		}
	}
	if secret.Settings.Custom == nil {
		secret.Settings.Custom = map[string]string{}
	}
	return true, e.write(ctx, e.path("metadata", path), secret.Settings)
}
