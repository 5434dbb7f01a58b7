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
	// settleTime is longer than a step of any file system's clock. A younger file could change again and keep its time.
	settleTime = 2 * time.Second
)

// Monitor checks a host's sleeping clusters again and again. It reads a cluster's files only when they have changed,
// and asks PostgreSQL one question for all clusters.
type Monitor struct {
	host state.Dir
	// results holds a *result by state.ID.
	results sync.Map

	// databasesOutdated is apart from the rest, so that Forget does not wait for a query that is under way.
	databasesOutdated atomic.Bool

	databasesMu   sync.Mutex
	databases     postgres.Databases
	databasesErr  error
	databasesTime time.Time
}

// result is the outcome of reading a cluster's files. It is not changed once it has been stored.
type result struct {
	needs
	// fingerprint is that of the files. It is empty if they have to be read again in any case.
	fingerprint string
	err         error
	// needsFullCheck is true until FullCheck has found the datastore whole or damaged.
	needsFullCheck bool
}

// NewMonitor reads nothing yet.
func NewMonitor(host state.Dir) *Monitor { return &Monitor{host: host} }

// QuickCheck returns why a cluster could not start now, or nil. That includes what FullCheck has found, for as long as
// the files are unchanged. Explain knows every error that it returns, unless the datastore was locked or ctx ended.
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
	next.err, next.needsFullCheck = err, !lastsUntilChange(err)
	return m.results.CompareAndSwap(id, last, &next) && (err == nil) != (last.err == nil)
}

// Forget drops what is remembered of a cluster.
func (m *Monitor) Forget(id state.ID) {
	m.results.Delete(id)
	m.databasesOutdated.Store(true) // a restore may be making its database anew
}

func (m *Monitor) lastResult(id state.ID) *result {
	if last, ok := m.results.Load(id); ok {
		return last.(*result)
	}
	return &result{}
}

func (m *Monitor) checkChangedFiles(ctx context.Context, id state.ID) *result {
	dir, last := m.host.Cluster(id), m.lastResult(id)
	// The record is among the files, so if they are unchanged it still names that binary.
	current, settled := fingerprint(dir, last.binary)
	if current == last.fingerprint {
		return last
	}
	now := &result{}
	if now.needs, now.err = needsOf(dir); now.err == nil {
		if now.binary != last.binary { // the fingerprint has to cover that one
			m.results.Store(id, now)
			return m.checkChangedFiles(ctx, id)
		}
		now.err = checkFiles(ctx, dir, now.needs)
		if settled && lastsUntilChange(now.err) {
			now.fingerprint, now.needsFullCheck = current, now.err == nil && now.sqlite
		}
	}
	m.results.Store(id, now)
	return now
}

// lastsUntilChange reports whether the outcome of a check depends only on the files' content.
func lastsUntilChange(err error) bool {
	return err == nil || Explain(err).State == keeperlink.DataMissing
}

func isInconclusive(err error) bool { return datastore.IsBusy(err) || errors.Is(err, context.Canceled) }

// fingerprint changes when one of the files does, or its owner, provided that they have settled.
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
	server, err := postgres.Of(host)
	if err != nil {
		return nil, err
	}
	// The result is shared, so one caller's cancellation must not fail it for all.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), Interval)
	defer cancel()
	return server.ListDatabases(ctx)
}
