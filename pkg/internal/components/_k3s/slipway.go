// This file is Slipway's, and is compiled into k3s's k8s.io/apiserver as pkg/slipway. Edits in Slipway's
// pkg/internal/components/k3s.go call it.

// Package slipway changes the timing of a k3s that a keeper has started. In any other k3s, it changes nothing.
package slipway

import (
	"context"
	"math/rand/v2"
	"net/http"
	"os"
	"time"
)

// HasKeeper is true if a keeper has started this process.
var HasKeeper = os.Getenv("SLIPWAY_COLLECTOR_SOCKET") != ""

// PollInterval returns how often to check whether a step of the start can go ahead.
func PollInterval(stock time.Duration) time.Duration {
	if HasKeeper {
		return 50 * time.Millisecond
	}
	return stock
}

// ResyncPeriod returns how often to process objects again that have not changed. Zero means never.
func ResyncPeriod(stock time.Duration) time.Duration {
	if HasKeeper {
		return 0
	}
	return stock
}

// WatchTimeout returns how long to serve a watch. Those of k3s's own components need not end: they cannot break
// unnoticed on a loopback, and have no other apiserver to move to. A keeper sets X-Forwarded-For for all its clients.
func WatchTimeout(r *http.Request, stock time.Duration) time.Duration {
	if HasKeeper && r.Header.Get("X-Forwarded-For") == "" {
		return 10 * 365 * 24 * time.Hour
	}
	return stock
}

// Delayed returns a periodic task that first waits for 15 to 75 s. So a thaw, at which all such tasks are due, starts
// none of them.
func Delayed(task func(context.Context)) func(context.Context) {
	if !HasKeeper {
		return task
	}
	return func(ctx context.Context) {
		for {
			delay := 15*time.Second + rand.N(time.Minute)
			due := time.Now().Add(delay)
			select {
			case <-ctx.Done():
				return
			case <-time.After(delay):
			}
			if time.Since(due) < 5*time.Second { // or else the process has been frozen meanwhile
				task(ctx)
				return
			}
		}
	}
}
