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
	// minPacedQuota is the smallest quota that a pace is derived from. A lower one says nothing about the memory.
	minPacedQuota = 150_000_000
	// unpacedBytes of each write are free, so that Leases and other small objects never wait.
	unpacedBytes = 4000
	// historyWindow is the longest that the apiserver's watch cache keeps a steady stream of events: it keeps 75 s of
	// them, in a buffer that grows by doubling.
	historyWindow = 150 * time.Second
	// maxPaceWait is well within the apiserver's timeout for a write.
	maxPaceWait = 10 * time.Second
)

// pace limits the rate of the requests whose memory the quota does not bound. Each version of an object stays in the
// watch cache, and in kine's table, for some time after it has been replaced or deleted. So a limit on the bytes
// written in that time is a limit on that history. Deletes are not paced: the creates before them were.
type pace struct {
	creates, updates *rate.Limiter
	// wholeLists is for the lists that cannot be split into pages. The apiserver holds several copies of each.
	wholeLists *rate.Limiter
}

// newPace returns the pace for a quota. A nil pace, for no quota, limits nothing.
func newPace(quota int64) *pace {
	if quota == 0 {
		return nil
	}
	scale := int(max(quota, minPacedQuota))
	burst := scale / 3
	writeRate := rate.Limit(float64(scale) / historyWindow.Seconds())
	return &pace{
		creates:    rate.NewLimiter(writeRate, scale+burst), // An empty datastore can be filled at once.
		updates:    rate.NewLimiter(writeRate, burst),
		wholeLists: rate.NewLimiter(rate.Limit(float64(burst)/maxPaceWait.Seconds()/2), burst),
	}
}

func (p *pace) waitToWrite(ctx context.Context, key string, value []byte, creates bool) error {
	if p == nil {
		return nil
	}
	limiter := p.updates
	if creates {
		limiter = p.creates
	}
	return waitFor(ctx, limiter, versionSize(key, len(value), value)-unpacedBytes, ErrWritesTooFast)
}

func (p *pace) waitToList(ctx context.Context, bytes int64) error {
	if p == nil {
		return nil
	}
	return waitFor(ctx, p.wholeLists, bytes, ErrListsTooFast)
}

// waitFor takes bytes from a limiter. It refuses at once if the wait would be longer than maxPaceWait.
func waitFor(ctx context.Context, limiter *rate.Limiter, bytes int64, tooFast error) error {
	if bytes <= 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, maxPaceWait)
	defer cancel()
	if limiter.WaitN(ctx, min(int(bytes), limiter.Burst())) != nil {
		return refusal{tooFast}
	}
	return nil
}
