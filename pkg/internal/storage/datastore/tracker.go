package datastore

import (
	"strings"
	"sync"
	"sync/atomic"
)

// Meter is the part of a Tracker that says how much a datastore holds.
type Meter interface {
	Usage() Usage
	AmountOf(resource string) Amount
}

// Tracker keeps the size of a datastore's objects, and enforces its quota. Only the writer changes the sizes, so no
// number of concurrent writes can pass the limit together. It still answers once its Store has been closed.
type Tracker struct {
	rateLimits atomic.Pointer[rateLimits]

	mu        sync.Mutex
	usage     Usage
	resources map[string]Amount
	// base is where the ceilings start. It is the limit, unless the datastore was already over that when the limit was
	// set: then it is the smallest size since.
	base int64
	// changed is signalled when the usage changes.
	changed chan struct{}
}

// SetQuota applies a quota to all later writes. The size of the quota also sets the rate limits on large requests.
func (t *Tracker) SetQuota(quota Quota) {
	t.mu.Lock()
	defer t.mu.Unlock()
	previous := t.usage.Quota.Bytes
	t.usage.Quota = quota
	if quota.Bytes == previous {
		return
	}
	t.base = quota.Bytes
	// A datastore that has only used its reserve must not get another each time that it is opened.
	if previous != 0 || t.usage.FarOver() {
		t.base = max(quota.Bytes, t.usage.Bytes)
	}
	t.rateLimits.Store(newRateLimits(quota.Bytes))
	t.signal()
}

// Usage returns the exact size of the datastore's objects, and its quota.
func (t *Tracker) Usage() Usage {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.usage
}

// Changed returns a channel, for one receiver, that is signalled when the Usage has changed.
func (t *Tracker) Changed() <-chan struct{} { return t.changed }

// AmountOf returns how much of a resource the datastore holds. The resource is named as it is in the keys.
func (t *Tracker) AmountOf(resource string) Amount {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.resources[resource]
}

// admit returns the writes of a batch that fit, and gives each of the others its refusal.
func (t *Tracker) admit(batch []*write) (admitted []*write) {
	t.mu.Lock()
	usage, base := t.usage, t.base
	t.mu.Unlock()
	for _, w := range batch {
		if !fits(usage, base, w) {
			w.refusal = usage.Refusal()
			continue
		}
		usage.Bytes += max(0, w.growth.Bytes) // A write that would free space may yet fail its condition.
		admitted = append(admitted, w)
	}
	return admitted
}

// record counts a write that has been committed.
func (t *Tracker) record(w *write) {
	t.mu.Lock()
	defer t.mu.Unlock()
	resource := strings.Clone(resourceOf(w.key)) // The map must not keep the whole key.
	t.resources[resource] = t.resources[resource].plus(w.growth)
	if t.resources[resource].Objects == 0 {
		delete(t.resources, resource)
	}
	t.resize(t.usage.Bytes + w.growth.Bytes)
}

// reset replaces the sizes with those that have been measured.
func (t *Tracker) reset(resources map[string]Amount) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.resources = resources
	var total int64
	for _, amount := range resources {
		total += amount.Bytes
	}
	t.resize(total)
}

func (t *Tracker) resize(bytes int64) {
	t.usage.Bytes = bytes
	t.base = max(t.usage.Quota.Bytes, min(t.base, bytes))
	t.signal()
}

func (t *Tracker) signal() {
	select {
	case t.changed <- struct{}{}:
	default:
	}
}
