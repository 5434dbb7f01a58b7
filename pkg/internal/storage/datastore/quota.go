package datastore

import (
	"errors"
	"fmt"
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
	// Exempt writes are never refused. They must be small, and to a fixed set of keys.
	Exempt
)

// These ceilings are how far beyond the limit each kind of write may go.
const (
	// lastWriteCeiling is for the write that fills the datastore, so that a datastore is either full or takes any
	// object.
	lastWriteCeiling = 2_000_000
	// smallUpdateCeiling is for updates that add up to maxAddition to an object, such as a status or a new scale.
	smallUpdateCeiling = 3_000_000
	systemCeiling      = 4_000_000
	// exemptCeiling is not enforced: there are too few Exempt keys to reach it.
	exemptCeiling = 4_100_000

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
func (u Usage) FarOver() bool { return u.Quota.Bytes > 0 && u.Bytes > u.Quota.Bytes+exemptCeiling }

// Refusal returns the error for a write that does not fit.
func (u Usage) Refusal() error {
	return fmt.Errorf("%w, as it holds %.1f MB and %s: delete objects to make room",
		ErrFull, float64(u.Bytes)/1e6, u.Quota.Reason)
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
	return priority == Exempt || (priority == System && beyond <= systemCeiling)
}
