package components

import (
	"fmt"
	"io"
	"sync/atomic"
	"time"
)

const reportInterval = 20 * time.Second

// reportProgress prints how far a build has come, until stop is called. It prints whole lines, which suit both a
// terminal and a log. The caller counts the compiled packages in done.
func reportProgress(out io.Writer, name string, done *atomic.Int64, total int, estimate time.Duration) (stop func()) {
	fmt.Fprintf(out, "%s: compiling %d packages, %s\n", name, total, roughly(estimate))
	start := time.Now()
	quit := make(chan struct{}) // unbuffered, so nothing is printed after stop has returned
	go func() {
		for {
			select {
			case <-quit:
				return
			case <-time.After(reportInterval):
				n := int(done.Load())
				left := remaining(estimate, time.Since(start), n, total)
				fmt.Fprintf(out, "%s: %d of %d packages, %s left\n", name, n, total, roughly(left))
			}
		}
	}()
	return func() { quit <- struct{}{} }
}

// firstEstimate scales a cold build's cost to the packages that are not in Go's cache. A build
// does not keep more than about eight cores busy.
func firstEstimate(cost time.Duration, stale, all, cores int) time.Duration {
	return cost * time.Duration(stale) / time.Duration(max(all, 1)*min(cores, 8))
}

// remaining estimates the time left. It trusts the measured pace more, and the first estimate less,
// as the build goes on.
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
