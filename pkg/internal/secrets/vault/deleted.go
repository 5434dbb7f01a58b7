package vault

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// The server lets nobody read a deleted version, so a backup could get at one only by undeleting it in the live vault.
// Instead, a version is copied to this KV version 1 engine before it is deleted, as
//
//	<logical cluster>/<hash of its path>/<version>
//
// No tenant's request is ever sent there. A logical cluster's name has no underscore.
const copiesMount = "slipway/_deleted"

// versionCopy is an entry of that engine.
type versionCopy struct {
	// Created tells the version from one of the same number in an earlier secret at that path.
	Created time.Time `json:"created"`
	// Data is JSON in a string, which the server stores as it is.
	Data string `json:"data"`
}

func (w Workspace) copiesFolder() string { return copiesMount + "/" + string(w) + "/" }

func (e *Engine) copiesOf(path string) string {
	return fmt.Sprintf("%s%x/", e.workspace.copiesFolder(), sha256.Sum256([]byte(path)))
}

// copyBeforeDelete copies versions of a secret or, given none, the current one. It drops the copies of versions that
// the secret no longer keeps.
func (e *Engine) copyBeforeDelete(ctx context.Context, path string, versions []int) error {
	var about metadata
	if found, err := e.read(ctx, e.path("metadata", path), nil, &about); !found || err != nil {
		return err
	}
	for number, version := range about.Versions {
		if !slices.Contains(versions, number) && (len(versions) > 0 || number != about.Current) {
			continue
		}
		data, err := e.readVersion(ctx, path, number)
		if err == nil && data != nil {
			err = e.write(ctx, e.copiesOf(path)+strconv.Itoa(number), versionCopy{version.Created, string(data)})
		}
		if err != nil {
			return err
		}
	}
	return e.pruneCopies(ctx, path)
}

// pruneCopies removes the copies of versions that a secret no longer keeps.
func (e *Engine) pruneCopies(ctx context.Context, path string) error {
	// The copies are listed first, so that none is of a version newer than the metadata.
	names, err := e.listCopies(ctx, e.copiesOf(path))
	if len(names) == 0 {
		return err
	}
	var about metadata
	if _, err := e.read(ctx, e.path("metadata", path), nil, &about); err != nil {
		return err
	}
	return e.dropCopiesIn(ctx, e.copiesOf(path), func(number int) bool {
		_, kept := about.Versions[number]
		return !kept && slices.Contains(names, strconv.Itoa(number))
	})
}

// dropCopies removes the copies of versions of a secret or, given none, of all.
func (e *Engine) dropCopies(ctx context.Context, path string, versions []int) error {
	return e.dropCopiesIn(ctx, e.copiesOf(path), func(number int) bool {
		return len(versions) == 0 || slices.Contains(versions, number)
	})
}

// dropAllCopies removes those of the whole workspace.
func (e *Engine) dropAllCopies(ctx context.Context) error {
	secrets, err := e.listCopies(ctx, e.workspace.copiesFolder())
	if err != nil {
		return err
	}
	for _, secret := range secrets {
		if err := e.dropCopiesIn(ctx, e.workspace.copiesFolder()+secret, func(int) bool { return true }); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) dropCopiesIn(ctx context.Context, folder string, drop func(version int) bool) error {
	names, err := e.listCopies(ctx, folder)
	if err != nil {
		return err
	}
	for _, name := range names {
		if number, _ := strconv.Atoi(name); !drop(number) {
			continue
		}
		client, err := e.client(ctx, true)
		if err == nil {
			_, err = client.Logical().DeleteWithContext(ctx, folder+name)
		}
		if err != nil {
			return Brief(err)
		}
	}
	return nil
}

// listCopies takes a refusal for an empty folder: a workspace has copies only while its policies name them.
func (e *Engine) listCopies(ctx context.Context, folder string) ([]string, error) {
	names, err := e.list(ctx, folder)
	if Status(err) == http.StatusForbidden {
		return nil, nil
	}
	return names, err
}

// readCopies returns the data of a secret's versions that have a copy, and have not been destroyed.
func (e *Engine) readCopies(ctx context.Context, path string, about metadata) (map[int]json.RawMessage, error) {
	names, err := e.listCopies(ctx, e.copiesOf(path))
	if err != nil {
		return nil, err
	}
	copies := map[int]json.RawMessage{}
	for _, name := range names {
		var stored versionCopy
		found, err := e.read(ctx, e.copiesOf(path)+name, nil, &stored)
		if err != nil {
			return nil, err
		}
		number, _ := strconv.Atoi(name)
		if version := about.Versions[number]; found && !version.Destroyed && version.Created.Equal(stored.Created) {
			copies[number] = json.RawMessage(stored.Data)
		}
	}
	return copies, nil
}
