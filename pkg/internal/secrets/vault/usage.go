package vault

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// The server does not say how large an engine or a version is. So Slipway records that in this KV version 1 engine,
// where every host can read it:
//
//	<logical cluster>/total                        a UsageTotal
//	<logical cluster>/<hash of the secret's path>  a secretUsage
//
// No tenant's request is ever sent there. The server has no transactions, so a total is updated after each change, and
// can drift if a process is killed in between, or if two hosts write at once. Measure corrects that.
const usageMount = "slipway/_usage"

// versionOverhead is about what a version takes in its secret's metadata. It counts even once the version is destroyed.
const versionOverhead = 100

// Usage is what a workspace's engine holds. Deleted secrets and versions count until they are destroyed.
type Usage struct {
	Bytes   int64 `json:"bytes"`
	Secrets int64 `json:"secrets"`
}

// UsageTotal is an engine's running total.
type UsageTotal struct {
	Usage
	// Changes counts the updates of the total since MeasuredAt, which is zero if the engine has not been measured.
	Changes    int64     `json:"changes"`
	MeasuredAt time.Time `json:"measuredAt,omitzero"`
}

// secretUsage has the sizes of one secret. It outlasts the data's readability, which delete_version_after can end.
type secretUsage struct {
	// Created distinguishes the secret from an earlier one at the same path.
	Created       time.Time   `json:"created"`
	MetadataBytes int         `json:"metadataBytes"`
	VersionBytes  map[int]int `json:"versionBytes"`
}

// usage is zero for a secret that does not exist.
func (s secretUsage) usage() Usage {
	if s.MetadataBytes == 0 {
		return Usage{}
	}
	total := Usage{Bytes: int64(s.MetadataBytes), Secrets: 1}
	for _, size := range s.VersionBytes {
		total.Bytes += int64(size)
	}
	return total
}

func (w Workspace) usageRoot() string { return usageMount + "/" + string(w) + "/" }

func (e *Engine) totalPath() string { return e.workspace.usageRoot() + "total" }

func (e *Engine) usagePath(secret string) string {
	return fmt.Sprintf("%s%x", e.workspace.usageRoot(), sha256.Sum256([]byte(secret)))
}

// ReadTotal returns the engine's running total.
func (e *Engine) ReadTotal(ctx context.Context) (total UsageTotal, err error) {
	_, err = e.read(ctx, e.totalPath(), nil, &total)
	return total, err
}

// WriteTotal replaces the engine's running total.
func (e *Engine) WriteTotal(ctx context.Context, total UsageTotal) error {
	return e.write(ctx, e.totalPath(), total)
}

// InvalidateTotal marks the engine as not measured, after a change that RecordChange was not told of.
func (e *Engine) InvalidateTotal(ctx context.Context) error {
	total, err := e.ReadTotal(ctx)
	if err != nil {
		return err
	}
	return e.WriteTotal(ctx, UsageTotal{Usage: total.Usage, Changes: total.Changes + 1})
}

// HasSecret reports whether there is a secret at a path, deleted or not.
func (e *Engine) HasSecret(ctx context.Context, path string) (bool, error) {
	metadata, err := e.readMetadata(ctx, path)
	return metadata.exists, err
}

// RecordChange updates the running total after a secret may have changed.
func (e *Engine) RecordChange(ctx context.Context, path string) error {
	// A version that cannot be read just after it was written has a tiny delete_version_after, and may be of any size.
	before, after, err := e.measureSecret(ctx, path, MaxBodyBytes)
	if err != nil || before == after {
		return err
	}
	total, err := e.ReadTotal(ctx)
	if err != nil {
		return err
	}
	total.Bytes = max(0, total.Bytes+after.Bytes-before.Bytes)
	total.Secrets = max(0, total.Secrets+after.Secrets-before.Secrets)
	total.Changes++
	return e.WriteTotal(ctx, total)
}

// Measure adds up the sizes of all secrets. It does not change the running total.
func (e *Engine) Measure(ctx context.Context) (Usage, error) {
	var (
		mu    sync.Mutex
		total Usage
	)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentLookups)
	walkErr := e.walk(ctx, "", func(path string) error {
		group.Go(func() error {
			_, size, err := e.measureSecret(ctx, path, 0)
			mu.Lock()
			defer mu.Unlock()
			total.Bytes, total.Secrets = total.Bytes+size.Bytes, total.Secrets+size.Secrets
			return err
		})
		return ctx.Err()
	})
	if err := group.Wait(); err != nil {
		return Usage{}, err
	}
	return total, walkErr
}

// measureSecret brings a secret's secretUsage up to date. It reads only the versions that this does not have yet, and
// counts one that cannot be read as unreadableBytes.
func (e *Engine) measureSecret(ctx context.Context, path string, unreadableBytes int) (before, after Usage, err error) {
	var old secretUsage
	if _, err := e.read(ctx, e.usagePath(path), nil, &old); err != nil {
		return before, after, err
	}
	metadata, err := e.readMetadata(ctx, path)
	if err != nil {
		return before, after, err
	}
	before = old.usage()
	if !metadata.exists {
		if before == (Usage{}) {
			return before, after, nil
		}
		return before, after, e.delete(ctx, e.usagePath(path))
	}

	if !old.Created.Equal(metadata.Created) {
		old = secretUsage{}
	}
	now := secretUsage{Created: metadata.Created, MetadataBytes: len(path) + versionOverhead*len(metadata.Versions)}
	for key, value := range metadata.CustomMetadata {
		now.MetadataBytes += len(key) + len(value)
	}
	if now.VersionBytes, err = e.measureVersions(ctx, path, metadata, old.VersionBytes, unreadableBytes); err != nil {
		return before, after, err
	}
	if now.MetadataBytes != old.MetadataBytes || !maps.Equal(now.VersionBytes, old.VersionBytes) {
		err = e.write(ctx, e.usagePath(path), now)
	}
	return before, now.usage(), err
}

// measureVersions returns the size of each version that has not been destroyed.
func (e *Engine) measureVersions(
	ctx context.Context, path string, metadata secretMetadata, known map[int]int, unreadableBytes int,
) (map[int]int, error) {
	sizes := map[int]int{}
	for number, version := range metadata.Versions {
		if version.Destroyed {
			continue
		}
		if size, ok := known[number]; ok {
			sizes[number] = size
			continue
		}
		data, err := e.readVersion(ctx, path, number)
		if err == nil && data == nil {
			data, err = e.readCopy(ctx, path, number, metadata)
		}
		if err != nil {
			return nil, err
		}
		if sizes[number] = len(data); data == nil && number == metadata.Current {
			sizes[number] = unreadableBytes
		}
	}
	return sizes, nil
}

// deleteUsage deletes all that is recorded of the engine's usage.
func (e *Engine) deleteUsage(ctx context.Context) error {
	names, err := e.list(ctx, e.workspace.usageRoot())
	if StatusCode(err) == http.StatusForbidden { // the workspace's policies are gone already
		return nil
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentLookups)
	for _, name := range names {
		group.Go(func() error { return e.delete(ctx, e.workspace.usageRoot()+name) })
	}
	return cmp.Or(err, group.Wait())
}
