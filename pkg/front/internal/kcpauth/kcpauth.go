// Package kcpauth learns from kcp who holds a bearer token, and what they may do with a Cluster or
// a Vault.
//
// A verdict is used for TTL after kcp was asked, and asking takes at most reviewTimeout. So a change
// in kcp reaches every request, open watches too, within the sum of the two.
package kcpauth

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/utils/lru"

	"slipway.dev/slipway/apis/v1alpha1"
)

const (
	// TTL is how long a verdict is used.
	TTL           = 3 * time.Second
	reviewTimeout = 5 * time.Second
	cacheSize     = 10_000
	// maxNewcomers bounds the reviews, at once, of tokens that had no right at their last. A flood of
	// bad tokens then waits here, and takes neither kcp nor the reviews of open watches with it.
	maxNewcomers = 16
)

// Target names an object, which need not exist. LogicalCluster and Name are DNS labels.
type Target struct {
	LogicalCluster string
	Resource       Resource
	Name           string
}

// Resource is a kind on which kcp's RBAC grants verbs of Slipway's own.
type Resource string

// The resources.
const (
	Clusters Resource = "clusters"
	Vaults   Resource = "vaults"
)

var verbs = map[Resource][]string{
	Clusters: {string(v1alpha1.RoleAdmin), string(v1alpha1.RoleEdit), string(v1alpha1.RoleView)},
	Vaults:   {v1alpha1.VerbRead, v1alpha1.VerbWrite, v1alpha1.VerbDestroy, v1alpha1.VerbAudit},
}

// Verdict is what kcp says of a token.
type Verdict struct {
	// User is nil if kcp does not know the token.
	User user.Info
	// Verbs are those of the resource that the user has, the highest first.
	Verbs []string
	// CanReadVault is true if the user may read the workspace's Vault. It is asked only for the role edit on a Cluster.
	CanReadVault bool
	// Expires is when kcp has to be asked again.
	Expires time.Time
}

// Role is the user's role on a Cluster, or empty.
func (v Verdict) Role() v1alpha1.Role {
	if len(v.Verbs) == 0 {
		return ""
	}
	return v1alpha1.Role(v.Verbs[0])
}

// Reviewer asks kcp. An error means that kcp could not answer.
type Reviewer interface {
	Review(ctx context.Context, token string, target Target) (Verdict, error)
}

// Cache keeps verdicts, under a hash of the token.
type Cache struct {
	reviewer Reviewer

	mu      sync.Mutex
	entries *lru.Cache
	// regulars holds the keys whose last verdict had a right. No flood can push them out.
	regulars  *lru.Cache
	newcomers chan struct{}
}

type key struct {
	token  [sha256.Size]byte
	target Target
}

// entry is in the cache from the moment that kcp is asked, so that many callers cause one review.
type entry struct {
	answered chan struct{}
	verdict  Verdict
	err      error
}

// NewCache returns an empty Cache.
func NewCache(reviewer Reviewer) *Cache {
	return &Cache{reviewer: reviewer, entries: lru.New(cacheSize), regulars: lru.New(cacheSize), newcomers: make(chan struct{}, maxNewcomers)}
}

// Review implements Reviewer. It keeps no error.
func (c *Cache) Review(ctx context.Context, token string, target Target) (Verdict, error) {
	e := c.entryFor(token, target)
	select {
	case <-e.answered:
		return e.verdict, e.err
	case <-ctx.Done():
		return Verdict{}, ctx.Err()
	}
}

func (c *Cache) entryFor(token string, target Target) *entry {
	k := key{sha256.Sum256([]byte(token)), target}
	c.mu.Lock()
	defer c.mu.Unlock()
	if found, ok := c.entries.Get(k); ok && found.(*entry).usable() {
		return found.(*entry)
	}
	e, asked := &entry{answered: make(chan struct{})}, time.Now()
	c.entries.Add(k, e)
	go func() {
		// Not the first caller's context: others wait for this too.
		ctx, cancel := context.WithTimeout(context.Background(), reviewTimeout)
		defer cancel()
		e.verdict, e.err = c.ask(ctx, token, k)
		e.verdict.Expires = asked.Add(TTL)
		close(e.answered)
	}()
	return e
}

func (c *Cache) ask(ctx context.Context, token string, k key) (Verdict, error) {
	if _, regular := c.regulars.Get(k); !regular {
		select {
		case c.newcomers <- struct{}{}:
			defer func() { <-c.newcomers }()
		case <-ctx.Done():
			return Verdict{}, errors.New("too many logins are waiting for kcp")
		}
	}
	verdict, err := c.reviewer.Review(ctx, token, k.target)
	if len(verdict.Verbs) > 0 {
		c.regulars.Add(k, nil)
	} else if err == nil {
		c.regulars.Remove(k)
	}
	return verdict, err
}

func (e *entry) usable() bool {
	select {
	case <-e.answered:
		return e.err == nil && time.Now().Before(e.verdict.Expires)
	default:
		return true
	}
}
