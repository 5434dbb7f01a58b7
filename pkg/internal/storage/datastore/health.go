package datastore

import (
	"cmp"
	"errors"
	"sync"

	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

// health remembers the failures that concern a whole datastore, and not just one request.
type health struct {
	mu sync.Mutex
	// fatal is the first error that showed the data to be damaged or missing.
	fatal error
	// lastWrite is the error of the newest write, if that was refused.
	lastWrite error
	// unreported is a failure that TakeStorageError has not returned yet. On a disk that is nearly full or has bad
	// sectors, some requests succeed between those that fail.
	unreported error
}

// observe records the outcome of any operation on the datastore.
func (h *health) observe(err error) {
	if err == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch err = classifySQLite(err); {
	case errors.Is(err, ErrDamaged), errors.Is(err, ErrMissing):
		h.fatal = cmp.Or(h.fatal, err)
	case errors.Is(err, ErrDiskFailed):
		h.unreported = err
	}
}

// observeWrite records the outcome of a write.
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

func (h *health) fatalError() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.fatal
}

func (h *health) takeStorageError() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	err := cmp.Or(h.lastWrite, h.unreported)
	h.unreported = nil
	return err
}
