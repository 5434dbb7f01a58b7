package startcheck

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
)

const (
	// Interval is how often a sleeping cluster should be checked.
	Interval = 5 * time.Second
	// settleTime is longer than the timestamp granularity of any file system. A file that is younger could change again
	// and keep its timestamp.
	settleTime = 2 * time.Second
)

// Monitor checks a host's sleeping clusters repeatedly. It reads a cluster's files only when they have changed,
// and sends PostgreSQL one query for all clusters.
type Monitor struct {
	host state.Dir
	// results holds a *result by state.ID.
	results sync.Map

	// databasesOutdated is outside databasesMu, so that Forget does not wait for a query in flight.
	databasesOutdated atomic.Bool

	databasesMu   sync.Mutex
	databases     postgres.Databases
	databasesErr  error
	databasesTime time.Time
}

// result is the outcome of reading a cluster's files. It is not changed once it has been stored.
type result struct {
	requirements
	// fingerprint identifies the state of the files. It is empty if the result must not be reused.
	fingerprint string
	err         error
	// needsFullCheck is true until FullCheck has found the datastore intact or damaged.
	needsFullCheck bool
}

// NewMonitor returns a Monitor for a host. It reads nothing yet.
func NewMonitor(host state.Dir) *Monitor { return &Monitor{host: host} }

// QuickCheck returns why a cluster could not start now, or nil. That includes what FullCheck has found, for as long
// as the files are unchanged. Explain knows every error that it returns, unless the datastore was locked or ctx ended.
func (m *Monitor) QuickCheck(ctx context.Context, id state.ID) error {
	files := m.checkChangedFiles(ctx, id)
	err := files.err
	if err == nil && files.onPostgres {
		err = m.checkDatabase(ctx, id)
	}
	if err == nil || Explain(err).State != "" || isInconclusive(err) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrInaccessible, err)
}

// FullCheck reads the whole of a SQLite datastore that has passed QuickCheck, once after each change. That can take
// long. It reports whether QuickCheck may now have another answer.
func (m *Monitor) FullCheck(ctx context.Context, id state.ID) (changed bool) {
	last := m.lastResult(id)
	if !last.needsFullCheck {
		return false
	}
	err := datastore.File(m.host.Cluster(id).DatastoreFile()).FullCheck(ctx)
	if isInconclusive(err) || ctx.Err() != nil {
		return false
	}
	next := *last
	next.err = err
	next.needsFullCheck = !isCacheable(err)
	return m.results.CompareAndSwap(id, last, &next) && (err == nil) != (last.err == nil)
}

// Forget drops a cluster's cached result.
func (m *Monitor) Forget(id state.ID) {
	m.results.Delete(id)
	m.databasesOutdated.Store(true) // a restore may be recreating its database
}

func (m *Monitor) lastResult(id state.ID) *result {
	if last, ok := m.results.Load(id); ok {
		return last.(*result)
	}
	return &result{}
}

func (m *Monitor) checkChangedFiles(ctx context.Context, id state.ID) *result {
	dir := m.host.Cluster(id)
	last := m.lastResult(id)
	// The cluster's record is among the files, so if they are unchanged, it still names last.binary.
	sum, settled := fingerprint(dir, last.binary)
	if sum == last.fingerprint {
		return last
	}

	needs, err := readRequirements(dir)
	current := &result{requirements: needs, err: err}
	if err == nil && needs.binary != last.binary {
		// Start again, with a fingerprint that covers the new binary.
		m.results.Store(id, current)
		return m.checkChangedFiles(ctx, id)
	}
	if err == nil {
		current.err = checkFiles(ctx, dir, needs)
		if settled && isCacheable(current.err) {
			current.fingerprint = sum
			current.needsFullCheck = current.err == nil && needs.sqlite
		}
	}
	m.results.Store(id, current)
	return current
}

// isCacheable reports whether the outcome of a check depends only on the files' content.
func isCacheable(err error) bool {
	return err == nil || Explain(err).State == keeperlink.DataMissing
}

func isInconclusive(err error) bool { return datastore.IsBusy(err) || errors.Is(err, context.Canceled) }

// fingerprint returns a text that changes with the content, the mode or the owner of any file that a start needs. If
// settled is false, a file changed within settleTime, so the text could miss its next change.
func fingerprint(dir state.ClusterDir, binary string) (sum string, settled bool) {
	var text strings.Builder
	settled = true
	for _, path := range append(dir.StartFiles(), binary) {
		var info unix.Stat_t
		if err := unix.Stat(path, &info); err != nil {
			fmt.Fprintln(&text, err)
			continue
		}
		fmt.Fprintln(&text, info.Ino, info.Size, info.Mode, info.Uid, info.Gid, info.Mtim, info.Ctim)
		settled = settled && time.Since(time.Unix(info.Ctim.Unix())).Abs() > settleTime
	}
	return text.String(), settled
}

func (m *Monitor) checkDatabase(ctx context.Context, id state.ID) error {
	m.databasesMu.Lock()
	defer m.databasesMu.Unlock()
	if m.databasesOutdated.Swap(false) || time.Since(m.databasesTime) > Interval/2 {
		m.databases, m.databasesErr = listDatabases(ctx, m.host)
		m.databasesTime = time.Now()
	}
	if m.databasesErr != nil {
		return m.databasesErr
	}
	return m.databases.Check(id)
}

func listDatabases(ctx context.Context, host state.Dir) (postgres.Databases, error) {
	server, err := postgres.ServerFor(host)
	if err != nil {
		return nil, err
	}
	// The result is shared, so one caller's cancellation must not fail it for all.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), Interval)
	defer cancel()
	return server.ListDatabases(ctx)
}
