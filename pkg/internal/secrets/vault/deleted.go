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

// The server lets nobody read a deleted version, so a backup could get it only by undeleting it in the live vault.
// Instead, each version is copied before it is deleted, to this KV version 1 engine, at the path
//
//	<logical cluster>/<hash of the secret's path>/<version>
//
// No tenant's request is ever sent there. The name cannot collide with a workspace's engine, because the name of a
// logical cluster has no underscore.
const copiesMount = "slipway/_deleted"

// versionCopy is an entry in copiesMount.
type versionCopy struct {
	// Created distinguishes the version from one with the same number in an earlier secret at the same path.
	Created time.Time `json:"created"`
	// Data is JSON inside a string, which the server stores unchanged.
	Data string `json:"data"`
}

// copiesRoot returns the folder with all of a workspace's copies.
func (w Workspace) copiesRoot() string { return copiesMount + "/" + string(w) + "/" }

// copiesFolder returns the folder with the copies of one secret's versions.
func (e *Engine) copiesFolder(path string) string {
	return fmt.Sprintf("%s%x/", e.workspace.copiesRoot(), sha256.Sum256([]byte(path)))
}

// copyBeforeDelete copies the given versions of a secret, or the current one if versions is empty. It also prunes the
// secret's stale copies.
func (e *Engine) copyBeforeDelete(ctx context.Context, path string, versions []int) error {
	metadata, err := e.readMetadata(ctx, path)
	if err != nil || !metadata.exists {
		return err
	}
	if len(versions) == 0 {
		versions = []int{metadata.Current}
	}

	for number, version := range metadata.Versions {
		if !slices.Contains(versions, number) {
			continue
		}
		data, err := e.readVersion(ctx, path, number)
		if err == nil && data != nil {
			err = e.write(ctx, e.copiesFolder(path)+strconv.Itoa(number), versionCopy{version.Created, string(data)})
		}
		if err != nil {
			return err
		}
	}
	return e.pruneCopies(ctx, path)
}

// pruneCopies deletes the copies of versions that a secret no longer has.
func (e *Engine) pruneCopies(ctx context.Context, path string) error {
	// The copies are listed before the metadata is read, so that none is of a version newer than the metadata.
	names, err := e.listCopies(ctx, e.copiesFolder(path))
	if len(names) == 0 {
		return err
	}
	metadata, err := e.readMetadata(ctx, path)
	if err != nil {
		return err
	}

	return e.deleteMatching(ctx, e.copiesFolder(path), names, func(version int) bool {
		_, exists := metadata.Versions[version]
		return !exists
	})
}

// deleteCopies deletes the copies of the given versions from a secret's folder, or all if versions is empty.
func (e *Engine) deleteCopies(ctx context.Context, folder string, versions []int) error {
	names, err := e.listCopies(ctx, folder)
	if err != nil {
		return err
	}
	return e.deleteMatching(ctx, folder, names, func(version int) bool {
		return len(versions) == 0 || slices.Contains(versions, version)
	})
}

// deleteAllCopies deletes the copies of all the workspace's secrets.
func (e *Engine) deleteAllCopies(ctx context.Context) error {
	folders, err := e.listCopies(ctx, e.workspace.copiesRoot())
	if err != nil {
		return err
	}
	for _, folder := range folders {
		if err := e.deleteCopies(ctx, e.workspace.copiesRoot()+folder, nil); err != nil {
			return err
		}
	}
	return nil
}

// deleteMatching deletes those of the named copies in a folder whose version matches.
func (e *Engine) deleteMatching(ctx context.Context, folder string, names []string, match func(int) bool) error {
	for _, name := range names {
		if version, _ := strconv.Atoi(name); !match(version) {
			continue
		}
		if err := e.delete(ctx, folder+name); err != nil {
			return err
		}
	}
	return nil
}

// listCopies returns the names in a folder of copiesMount. It treats 403 as an empty folder, because a workspace has
// copies only while its policies cover them.
func (e *Engine) listCopies(ctx context.Context, folder string) ([]string, error) {
	names, err := e.list(ctx, folder)
	if StatusCode(err) == http.StatusForbidden {
		return nil, nil
	}
	return names, err
}

// readCopies returns the data of each version of a secret that has a copy and has not been destroyed.
func (e *Engine) readCopies(
	ctx context.Context, path string, metadata secretMetadata,
) (map[int]json.RawMessage, error) {
	names, err := e.listCopies(ctx, e.copiesFolder(path))
	if err != nil {
		return nil, err
	}

	copies := map[int]json.RawMessage{}
	for _, name := range names {
		number, _ := strconv.Atoi(name)
		data, err := e.readCopy(ctx, path, number, metadata)
		if err != nil {
			return nil, err
		}
		if data != nil {
			copies[number] = data
		}
	}
	return copies, nil
}

// readCopy returns the data of a version from its copy, or nil if it has none or has been destroyed.
func (e *Engine) readCopy(
	ctx context.Context, path string, number int, metadata secretMetadata,
) (json.RawMessage, error) {
	var stored versionCopy
	found, err := e.read(ctx, e.copiesFolder(path)+strconv.Itoa(number), nil, &stored)
	if version := metadata.Versions[number]; !found || version.Destroyed || !version.Created.Equal(stored.Created) {
		return nil, err
	}
	return json.RawMessage(stored.Data), err
}
