package datastore

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"
)

var (
	// ErrWritesTooFast is the error for a large write that would have to wait too long for its turn.
	ErrWritesTooFast = errors.New("too many writes of large objects to this cluster: try again")
	// ErrListsTooFast is the same for a large list without a limit.
	ErrListsTooFast = errors.New("too many large lists at once: try again, or list in pages")
)

const (
	// minRateQuota is the smallest quota that the rates are derived from. A lower one says nothing about the memory.
	minRateQuota = 150_000_000
	// unlimitedBytes of each write are not counted, so that Leases and other small objects never wait.
	unlimitedBytes = 4000
	// historyWindow is the longest that the apiserver's watch cache keeps a steady stream of events: it keeps 75 s of
	// them, in a buffer that grows by doubling.
	historyWindow = 150 * time.Second
	// maxRateWait is well within the apiserver's timeout for a write.
	maxRateWait = 10 * time.Second
)

// rateLimits limits the rate of the requests whose memory the quota does not bound. Each version of an object stays in
// the watch cache, and in kine's table, for some time after it has been replaced or deleted. So a limit on the bytes
// written in that time is a limit on that history. Deletes are not limited: the creates before them were.
type rateLimits struct {
	creates, updates *rate.Limiter
	// wholeLists is for the lists that cannot be split into pages. The apiserver holds several copies of each.
	wholeLists *rate.Limiter
}

// newRateLimits returns the rate limits for a quota. For no quota it returns nil, which limits nothing.
func newRateLimits(quota int64) *rateLimits {
	if quota == 0 {
		return nil
	}
	scale := int(max(quota, minRateQuota))
	burst := scale / 3
	writeRate := rate.Limit(float64(scale) / historyWindow.Seconds())
	return &rateLimits{
		creates:    rate.NewLimiter(writeRate, scale+burst), // An empty datastore can be filled at once.
		updates:    rate.NewLimiter(writeRate, burst),
		wholeLists: rate.NewLimiter(rate.Limit(float64(burst)/maxRateWait.Seconds()/2), burst),
	}
}

func (l *rateLimits) waitToWrite(ctx context.Context, key string, value []byte, creates bool) error {
	if l == nil {
		return nil
	}
	limiter := l.updates
	if creates {
		limiter = l.creates
	}
	return waitFor(ctx, limiter, versionSize(key, len(value), value)-unlimitedBytes, ErrWritesTooFast)
}

func (l *rateLimits) waitToList(ctx context.Context, bytes int64) error {
	if l == nil {
		return nil
	}
	return waitFor(ctx, l.wholeLists, bytes, ErrListsTooFast)
}

// waitFor takes bytes from a limiter. It refuses at once if the wait would be longer than maxRateWait.
func waitFor(ctx context.Context, limiter *rate.Limiter, bytes int64, tooFast error) error {
	if bytes <= 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, maxRateWait)
	defer cancel()
	if limiter.WaitN(ctx, min(int(bytes), limiter.Burst())) != nil {
		return refusal{tooFast}
	}
	return nil
}
