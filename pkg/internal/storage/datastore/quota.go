package datastore

import (
	"errors"
	"fmt"
	"strings"
	"sync"
)

// ErrFull starts the error for a write that the quota refuses.
var ErrFull = errors.New("the cluster's datastore is full")

// Priority says how far a write may take a full datastore beyond its limit.
type Priority int

const (
	// Ordinary writes stop at the limit, except for small additions to an object.
	Ordinary Priority = iota
	// System writes start a control plane, or delete objects. They have a reserve that Ordinary writes cannot use up.
	System
	// Vital writes are never refused. They must be small, and to a fixed set of keys.
	Vital
)

// These ceilings are how far beyond the limit each kind of write may go.
const (
	// lastWriteCeiling is for the write that fills the datastore, so that a datastore is either full or takes any
	// object.
	lastWriteCeiling = 2_000_000
	// smallUpdateCeiling is for updates that add up to maxAddition to an object, such as a status or a new scale.
	smallUpdateCeiling = 3_000_000
	systemCeiling      = 4_000_000
	// vitalCeiling is not enforced: there are too few Vital keys to reach it.
	vitalCeiling = 4_100_000

	maxAddition = 4000
)

// Quota limits the size of a datastore's objects. History does not count.
type Quota struct {
	// Bytes is the limit, or zero for none.
	Bytes int64
	// Reason is a clause that names the limit, and who can raise it.
	Reason string
	// Priority ranks a write to a full datastore. If it is nil, every write is Ordinary.
	Priority func(key string, value []byte) Priority
}

// Usage is a datastore's size, and its quota.
type Usage struct {
	Bytes int64
	Quota Quota
}

// Full reports whether ordinary writes are refused.
func (u Usage) Full() bool { return u.Quota.Bytes > 0 && u.Bytes >= u.Quota.Bytes }

// FarOver reports whether the datastore is larger than its quota could have let it grow, as it is if the quota is newer
// than the objects.
func (u Usage) FarOver() bool { return u.Quota.Bytes > 0 && u.Bytes > u.Quota.Bytes+vitalCeiling }

// Refusal returns the error for a write that does not fit.
func (u Usage) Refusal() error {
	return fmt.Errorf("%w, as it holds %.1f MB and %s: delete objects to make room",
		ErrFull, float64(u.Bytes)/1e6, u.Quota.Reason)
}

// Meter is the part of a Store that says how much it holds. It still works once the Store has been closed.
type Meter interface {
	Usage() Usage
	AmountOf(resource string) Amount
}

// ledger keeps the size of a datastore's objects, and enforces its quota. Only the writer changes the sizes, so no
// number of concurrent writes can pass the limit together.
type ledger struct {
	mu        sync.Mutex
	usage     Usage
	resources map[string]Amount
	// base is where the ceilings start. It is the limit, unless the datastore was already over that when the limit was
	// set: then it is the smallest size since.
	base int64
	// changed is signalled when the usage changes.
	changed chan struct{}
}

// SetQuota applies a quota to all later writes. The size of the quota also sets the pace of large requests.
func (s *Store) SetQuota(quota Quota) {
	l := &s.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	previous := l.usage.Quota.Bytes
	l.usage.Quota = quota
	if quota.Bytes == previous {
		return
	}
	l.base = quota.Bytes
	// A datastore that has only used its reserve must not get another each time that it is opened.
	if previous != 0 || l.usage.FarOver() {
		l.base = max(quota.Bytes, l.usage.Bytes)
	}
	s.pace.Store(newPace(quota.Bytes))
	l.signal()
}

// Usage returns the exact size of the datastore's objects, and its quota.
func (s *Store) Usage() Usage {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	return s.ledger.usage
}

// UsageChanged returns a channel, for one receiver, that is signalled when the Usage has changed.
func (s *Store) UsageChanged() <-chan struct{} { return s.ledger.changed }

// AmountOf returns how much of a resource the datastore holds. The resource is named as it is in the keys.
func (s *Store) AmountOf(resource string) Amount {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	return s.ledger.resources[resource]
}

// admit returns the writes of a batch that fit, and gives each of the others its refusal.
func (l *ledger) admit(batch []*write) (admitted []*write) {
	l.mu.Lock()
	usage, base := l.usage, l.base
	l.mu.Unlock()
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

func fits(usage Usage, base int64, w *write) bool {
	quota, growth := usage.Quota, w.growth.Bytes
	beyond := usage.Bytes + growth - base
	switch {
	case quota.Bytes == 0, growth <= 0:
		return true
	case !usage.Full() && beyond <= lastWriteCeiling:
		return true
	case !w.created && growth <= maxAddition && beyond <= smallUpdateCeiling:
		return true
	case quota.Priority == nil:
		return false
	}
	priority := quota.Priority(w.key, w.value)
	return priority == Vital || (priority == System && beyond <= systemCeiling)
}

// record counts a write that has been committed.
func (l *ledger) record(w *write) {
	l.mu.Lock()
	defer l.mu.Unlock()
	resource := strings.Clone(resourceOf(w.key)) // The map must not keep the whole key.
	l.resources[resource] = l.resources[resource].plus(w.growth)
	if l.resources[resource].Objects == 0 {
		delete(l.resources, resource)
	}
	l.resize(l.usage.Bytes + w.growth.Bytes)
}

// reset replaces the sizes with those that have been measured.
func (l *ledger) reset(resources map[string]Amount) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.resources = resources
	var total int64
	for _, amount := range resources {
		total += amount.Bytes
	}
	l.resize(total)
}

func (l *ledger) resize(bytes int64) {
	l.usage.Bytes = bytes
	l.base = max(l.usage.Quota.Bytes, min(l.base, bytes))
	l.signal()
}

func (l *ledger) signal() {
	select {
	case l.changed <- struct{}{}:
	default:
	}
}
