package startcheck

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"slipway.dev/slipway/pkg/internal/datastore"
	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/postgres"
	"slipway.dev/slipway/pkg/internal/state"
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
	// verified holds a result by state.ID.
	verified sync.Map

	censusOutdated atomic.Bool

	censusMu   sync.Mutex
	census     postgres.Census
	censusErr  error
	censusTime time.Time
}

// result is the outcome of reading a cluster's files when they had this fingerprint.
type result struct {
	fingerprint string
	needs
	err error
}

// NewMonitor reads nothing yet.
func NewMonitor(host state.Dir) *Monitor { return &Monitor{host: host} }

// Probe is the quick part of Verify, for a cluster that has only just been seen to sleep.
func (m *Monitor) Probe(ctx context.Context, id state.ID) error {
	dir := m.host.Cluster(id)
	needs, err := needsOf(dir)
	if err == nil {
		err = checkFiles(ctx, dir, needs)
	}
	if err != nil || !needs.onPostgres {
		return err
	}
	return m.checkDatabase(ctx, id)
}

// Verify returns why a cluster could not start now, or nil.
func (m *Monitor) Verify(ctx context.Context, id state.ID) error {
	files := m.verifyFiles(ctx, id)
	if files.err != nil || !files.onPostgres {
		return files.err
	}
	return m.checkDatabase(ctx, id)
}

// Forget drops what is remembered of a cluster.
func (m *Monitor) Forget(id state.ID) {
	m.verified.Delete(id)
	m.censusOutdated.Store(true) // a restore may be making its database anew
}

func (m *Monitor) verifyFiles(ctx context.Context, id state.ID) result {
	dir := m.host.Cluster(id)
	remembered, _ := m.verified.Load(id)
	last, _ := remembered.(result)
	// The record is among the files, so if they are unchanged it still names that binary.
	current, settled := fingerprint(dir, last.binary)
	if current == last.fingerprint {
		return last
	}
	needs, err := needsOf(dir)
	if err != nil {
		return result{err: err}
	}
	if needs.binary != last.binary { // the fingerprint has to cover that one
		m.verified.Store(id, result{needs: needs})
		return m.verifyFiles(ctx, id)
	}
	if err = checkFiles(ctx, dir, needs); err == nil && needs.sqlite {
		err = datastore.File(dir.Datastore()).Verify(ctx)
	}
	now := result{current, needs, err}
	// Other errors, such as a lock that is held, can pass without a change to a file.
	if settled && (err == nil || Explain(err).State == keeperlink.DataMissing) {
		m.verified.Store(id, now)
	}
	return now
}

// fingerprint changes when one of the files does, provided that they have settled.
func fingerprint(dir state.ClusterDir, binary string) (sum string, settled bool) {
	paths := []string{dir.Datastore(), dir.File("served.json"), dir.File("database.json"), binary}
	for _, name := range state.ProviderFiles {
		paths = append(paths, dir.File(name))
	}
	var text strings.Builder
	settled = true
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			fmt.Fprintln(&text, "absent")
			continue
		}
		fmt.Fprintln(&text, info.Size(), info.Mode(), info.ModTime().UnixNano())
		settled = settled && time.Since(info.ModTime()).Abs() > settleTime
	}
	return text.String(), settled
}

func (m *Monitor) checkDatabase(ctx context.Context, id state.ID) error {
	m.censusMu.Lock()
	defer m.censusMu.Unlock()
	if m.censusOutdated.Swap(false) || time.Since(m.censusTime) > Interval/2 {
		m.census, m.censusErr = takeCensus(ctx, m.host)
		m.censusTime = time.Now()
	}
	if m.censusErr != nil {
		return m.censusErr
	}
	return m.census.Check(id)
}

func takeCensus(ctx context.Context, host state.Dir) (postgres.Census, error) {
	server, err := postgres.Of(host)
	if err != nil {
		return nil, err
	}
	// All clusters share the answer, so one caller's end must not become it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), Interval)
	defer cancel()
	return server.Census(ctx)
}
