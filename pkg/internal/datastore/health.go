package datastore

import (
	"cmp"
	"errors"
	"sync"

	"slipway.dev/slipway/pkg/internal/postgres"
)

// health remembers the failures that concern a whole datastore, and not just one request.
type health struct {
	mu sync.Mutex
	// lost is the first error that showed the data to be damaged or missing.
	lost error
	// lastWrite is why the newest write was refused. It is nil if that succeeded.
	lastWrite error
	// unreported is a refusal that WriteError has not returned yet. On a disk that is nearly full, small writes
	// succeed between those that fail.
	unreported error
}

// observe takes the outcome of any operation on the datastore.
func (h *health) observe(err error) {
	if err == nil {
		return
	}
	if err = classifySQLite(err); errors.Is(err, ErrDamaged) || errors.Is(err, ErrMissing) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.lost = cmp.Or(h.lost, err)
	}
}

// observeWrite takes the outcome of a write.
func (h *health) observeWrite(err error) {
	h.observe(err)
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil {
		h.lastWrite = nil
		return
	}
	if err = classify(postgres.Classify(err)); IsUnwritable(err) {
		h.lastWrite, h.unreported = err, err
	}
}

func (h *health) loss() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lost
}

func (h *health) writeError() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	err := cmp.Or(h.lastWrite, h.unreported)
	h.unreported = nil
	return err
}
