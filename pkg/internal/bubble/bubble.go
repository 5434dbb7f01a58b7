// Package bubble runs tests on the fake clock of testing/synctest. It also changes two process-wide settings whose
// defaults make such tests flaky. Only tests import it.
package bubble

import (
	"runtime"
	"testing"
	"testing/synctest"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// Keep apimachinery's first error handler, which logs, and drop the second, a rate limiter. That one mixes fake and
// real time, so it can put an informer to sleep for years.
func init() { utilruntime.ErrorHandlers = utilruntime.ErrorHandlers[:1] }

// Test is synctest.Test with GOMAXPROCS set to 1. It never restores that, because other bubbles may still be running.
func Test(t *testing.T, test func(*testing.T)) {
	t.Helper()
	// In Go 1.26, a bubble's timers share one context of the race detector, which crashes if two threads run them at
	// once.
	runtime.GOMAXPROCS(1)
	synctest.Test(t, test) //nolint:forbidigo // this is the one caller
}
