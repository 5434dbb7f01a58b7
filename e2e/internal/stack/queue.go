package stack

import (
	"cmp"
	"slices"
	"sync"
	"testing"
	"time"
)

// Queue limits how many parallel tests run at once, and starts the longest first. The testing package starts parallel
// tests in an arbitrary order, and a long test that starts last leaves the processors idle while it ends alone.
//
// The limit of the testing package, -parallel, must be high enough for all tests to reach the Queue.
type Queue struct {
	mu      sync.Mutex
	free    int
	waiting []queuedTest
}

type queuedTest struct {
	estimate time.Duration
	admitted chan struct{}
}

// NewQueue returns a Queue that runs up to limit tests at once.
func NewQueue(limit int) *Queue { return &Queue{free: limit} }

// Parallel replaces t.Parallel in a top-level test. The estimate of the test's duration only decides the order.
// go test counts the time in the Queue as part of the test, so Parallel logs the test's own duration.
func (q *Queue) Parallel(t *testing.T, estimate time.Duration) {
	t.Helper()
	test := queuedTest{estimate, make(chan struct{})}
	q.mu.Lock()
	q.waiting = append(q.waiting, test)
	q.mu.Unlock()

	t.Parallel() // returns only when every top-level test has been queued
	q.admit(0)
	<-test.admitted

	start := time.Now()
	t.Cleanup(func() {
		t.Logf("%s ran for %s", t.Name(), time.Since(start).Round(time.Second))
		q.admit(1)
	})
}

// admit returns freed places to the Queue, and gives all free places to the longest waiting tests.
func (q *Queue) admit(freed int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	slices.SortStableFunc(q.waiting, func(a, b queuedTest) int { return cmp.Compare(b.estimate, a.estimate) })
	for q.free += freed; q.free > 0 && len(q.waiting) > 0; q.free-- {
		close(q.waiting[0].admitted)
		q.waiting = q.waiting[1:]
	}
}
