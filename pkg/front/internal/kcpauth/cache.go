package kcpauth

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync"
	"time"

	"k8s.io/utils/lru"

	"slipway.dev/slipway/pkg/internal/process/semaphores"
)

const (
	cacheSize = 10_000
	// maxUntrustedReviews bounds the concurrent reviews of tokens that are new, or had no verb at their last review. A
	// flood of bad tokens then queues here, and overloads neither kcp nor the reviews that keep watches open.
	maxUntrustedReviews = 16
	// maxTrustedReviews bounds the others. A user with a role on every name can make any number of keys trusted.
	maxTrustedReviews = 64
)

// Cache is a Reviewer that caches the answers of another, under a hash of the token.
type Cache struct {
	reviewer Reviewer

	// mu makes looking an entry up and adding it one step.
	mu      sync.Mutex
	entries *lru.Cache
	// trusted is the set of keys that had a verb at their last review. Bad tokens cannot evict them.
	trusted *lru.Cache

	trustedReviews, untrustedReviews *semaphores.Fair
}

type cacheKey struct {
	tokenHash [sha256.Size]byte
	target    Target
}

// cacheEntry is in the cache from the moment that kcp is asked, so that concurrent callers share one review.
type cacheEntry struct {
	// done is closed once access and err are set.
	done   chan struct{}
	access Access
	err    error
}

// NewCache returns an empty Cache.
func NewCache(reviewer Reviewer) *Cache {
	return &Cache{
		reviewer:         reviewer,
		entries:          lru.New(cacheSize),
		trusted:          lru.New(cacheSize),
		trustedReviews:   semaphores.NewFair(maxTrustedReviews),
		untrustedReviews: semaphores.NewFair(maxUntrustedReviews),
	}
}

// Review implements Reviewer. Errors are not cached.
func (c *Cache) Review(ctx context.Context, token string, target Target) (Access, error) {
	entry := c.getOrStartReview(token, target)
	select {
	case <-entry.done:
		return entry.access, entry.err
	case <-ctx.Done():
		return Access{}, ctx.Err()
	}
}

func (c *Cache) getOrStartReview(token string, target Target) *cacheEntry {
	key := cacheKey{sha256.Sum256([]byte(token)), target}
	c.mu.Lock()
	defer c.mu.Unlock()
	if cached, ok := c.entries.Get(key); ok && cached.(*cacheEntry).isUsable() {
		return cached.(*cacheEntry)
	}

	entry := &cacheEntry{done: make(chan struct{})}
	c.entries.Add(key, entry)
	expires := time.Now().Add(TTL)
	go func() {
		entry.access, entry.err = c.review(token, key)
		entry.access.Expires = expires
		close(entry.done)
	}()
	return entry
}

// review asks kcp. It does not use the first caller's context, because other callers wait for the result too.
func (c *Cache) review(token string, key cacheKey) (Access, error) {
	ctx, cancel := context.WithTimeout(context.Background(), reviewTimeout)
	defer cancel()
	reviews := c.untrustedReviews
	if _, trusted := c.trusted.Get(key); trusted {
		reviews = c.trustedReviews
	}
	release, err := reviews.Acquire(ctx, key.target.LogicalCluster)
	if err != nil {
		return Access{}, errors.New("too many logins are waiting for kcp")
	}
	defer release()

	access, err := c.reviewer.Review(ctx, token, key.target)
	if err != nil {
		return Access{}, err
	}
	if len(access.Verbs) > 0 {
		c.trusted.Add(key, nil)
	} else {
		c.trusted.Remove(key)
	}
	return access, nil
}

// isUsable reports whether the review is still in progress, or has succeeded and not expired.
func (e *cacheEntry) isUsable() bool {
	select {
	case <-e.done:
		return e.err == nil && time.Now().Before(e.access.Expires)
	default:
		return true
	}
}
