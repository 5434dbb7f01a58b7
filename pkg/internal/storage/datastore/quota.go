package datastore

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"slipway.dev/slipway/pkg/internal/process/backoff"
)

// generatedResources are those that a cluster's own controllers can create without limit. A control plane can start,
// and delete objects, without creating any of them.
var generatedResources = []string{
	"pods", "replicasets", "jobs", "controllerrevisions", "persistentvolumeclaims", "events",
}

// graceBytes is how much a datastore that is over its quota may still grow, because deleting an object can first add to
// it.
const graceBytes = 512 << 10

var errOverQuota = status.Error(codes.ResourceExhausted,
	"the cluster's datastore is over the size that its Policy allows")

// quota limits the size of a datastore's live entries. History does not count.
type quota struct {
	// written counts the bytes written since the last measurement. The true size is at most the sum of the two.
	written atomic.Int64
	// dirty is signalled after each write.
	dirty chan struct{}

	// While exceeded is true, new objects of the generatedResources are refused.
	exceeded atomic.Bool
	// While graceExceeded is true, updates that make an object larger are refused too, as each could add a megabyte.
	graceExceeded atomic.Bool
}

func (q *quota) recordWrite(bytes int) {
	q.written.Add(int64(bytes))
	select {
	case q.dirty <- struct{}{}:
	default:
	}
}

func (q *quota) mayCreate(key string) bool {
	return !q.exceeded.Load() || !slices.Contains(generatedResources, resourceOf(key))
}

// mayGrow reports whether an update may make an object larger. A Lease always may, because k3s exits if it cannot renew
// its Leases.
func (q *quota) mayGrow(key string) bool {
	return !q.graceExceeded.Load() || strings.HasSuffix(resourceOf(key), "leases")
}

func resourceOf(key string) string {
	resource, _, _ := strings.Cut(strings.TrimPrefix(key, "/registry/"), "/")
	return resource
}

// EnforceQuota enforces a quota until ctx ends. limit returns the quota in bytes, or zero for none, and a channel that
// signals when the quota changes. report is called with the first result, and whenever the result changes.
func (s *Store) EnforceQuota(
	ctx context.Context, limit func() (bytes int64, changed <-chan struct{}), report func(exceeded bool),
) {
	const selectSize = "SELECT coalesce(sum(length(name) + coalesce(length(value), 0)), 0)" + fromLiveRows
	var (
		q              = &s.quota
		size     int64 = -1 // not measured yet
		baseline int64      // the smallest size since the quota was exceeded
	)
	for first := true; ; first = false {
		maxSize, limitChanged := limit()
		start := time.Now()
		written := q.written.Load()
		mayExceed := maxSize > 0 && (size < 0 || size+written > maxSize)
		// The error is left for the compaction loop to log.
		if mayExceed && s.dialect.DB.QueryRowContext(ctx, selectSize).Scan(&size) == nil {
			q.written.Add(-written)
		}

		exceeded := maxSize > 0 && size > maxSize
		if !q.exceeded.Load() || size < baseline {
			baseline = size
		}
		q.graceExceeded.Store(exceeded && size > baseline+graceBytes)
		if q.exceeded.Swap(exceeded) != exceeded || first {
			report(exceeded)
		}

		// Measuring may take at most a tenth of the time.
		backoff.Sleep(ctx, 9*time.Since(start))
		dirty := q.dirty
		if maxSize == 0 {
			dirty = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-limitChanged:
		case <-dirty:
		}
	}
}

// Size returns how much space the datastore takes, including its history and its indexes.
func (s *Store) Size(ctx context.Context) (int64, error) { return s.dialect.GetSize(ctx) }
