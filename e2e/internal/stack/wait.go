package stack

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// Timeout bounds every wait. It is long, because several tests and their clusters share two cores.
const Timeout = 3 * time.Minute

// Contains fails the test unless text contains each of wanted.
func Contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	if err := expectSubstrings(text, wanted); err != nil {
		t.Error(err)
	}
}

func expectSubstrings(text string, wanted []string) error {
	missing := slices.DeleteFunc(slices.Clone(wanted), func(want string) bool { return strings.Contains(text, want) })
	return Expect(len(missing) == 0, "want %q in:\n%s", missing, text)
}

// Expect returns an error for Eventually unless the condition is true.
func Expect(condition bool, format string, args ...any) error {
	if condition {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Eventually polls until check returns nil. Use it for what no watch can show. The interval grows with the wait,
// because most checks start a program and would take the processor from the work that they wait for.
func Eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	poll(t, what, check, func(elapsed time.Duration) time.Duration {
		return min(100*time.Millisecond+elapsed/4, 2*time.Second)
	})
}

// EventuallyFast is Eventually for a wait whose duration is measured. It polls at a keeper's own interval, so it adds
// little delay and no unusual load.
func EventuallyFast(t *testing.T, what string, check func() error) {
	t.Helper()
	poll(t, what, check, func(time.Duration) time.Duration { return 50 * time.Millisecond })
}

func poll(t *testing.T, what string, check func() error, interval func(elapsed time.Duration) time.Duration) {
	t.Helper()
	start := time.Now()
	for {
		err := check()
		if err == nil {
			return
		}
		if time.Since(start) > Timeout {
			t.Fatalf("timed out waiting for %s: %v", what, err)
		}
		<-time.After(interval(time.Since(start)))
	}
}
