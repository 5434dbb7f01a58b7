package components

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const reportInterval = 20 * time.Second

// meter reports how far a build has come, in whole lines, which suit a terminal and a log alike.
type meter struct {
	out     io.Writer
	name    string
	started time.Time
	done    atomic.Int64
	quit    chan struct{}
	running sync.WaitGroup
}

func startMeter(out io.Writer, name string, total int, first time.Duration) *meter {
	m := &meter{out: out, name: name, started: time.Now(), quit: make(chan struct{})}
	fmt.Fprintf(out, "%s: compiling %d packages, %s\n", name, total, roughly(first))
	m.running.Go(func() {
		tick := time.NewTicker(reportInterval)
		defer tick.Stop()
		for {
			select {
			case <-m.quit:
				return
			case <-tick.C:
				done := int(m.done.Load())
				fmt.Fprintf(out, "%s: %d of %d packages, %s left\n", name, done, total, roughly(remaining(first, time.Since(m.started), done, total)))
			}
		}
	})
	return m
}

func (m *meter) step() { m.done.Add(1) }

func (m *meter) stop(built bool) {
	close(m.quit)
	m.running.Wait()
	if built {
		fmt.Fprintf(m.out, "%s: built in %s\n", m.name, time.Since(m.started).Round(time.Second))
	}
}

// firstEstimate scales a cold build's cost to the packages that are not in Go's cache. A build
// does not keep more than about eight cores busy.
func firstEstimate(cost time.Duration, stale, all, cores int) time.Duration {
	return cost * time.Duration(stale) / time.Duration(max(all, 1)*min(cores, 8))
}

// remaining trusts the measured pace more, and the first estimate less, as the build goes on.
func remaining(first, elapsed time.Duration, done, total int) time.Duration {
	share := min(float64(done)/float64(max(total, 1)), 1)
	whole := float64(elapsed) + (1-share)*float64(first)
	return time.Duration((1 - share) * whole)
}

func roughly(d time.Duration) string {
	switch minutes := int(d.Round(time.Minute).Minutes()); minutes {
	case 0:
		return "under a minute"
	case 1:
		return "about a minute"
	default:
		return fmt.Sprintf("about %d minutes", minutes)
	}
}
