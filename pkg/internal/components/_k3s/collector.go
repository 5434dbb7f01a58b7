// This file is Slipway's, and is compiled into k3s's module as pkg/collector. Go initializes that early, because it
// sorts before Kubernetes' packages and imports none of them.

// Package collector lets a keeper set the garbage collector of the k3s that it has started. The other end is
// pkg/internal/k3s/collector.go in Slipway.
package collector

import (
	"fmt"
	"net"
	"os"
	"runtime/debug"
)

// init applies the keeper's first settings before it returns, because the packages that are initialized after this one
// allocate a lot. If the keeper hangs up, the settings from the environment apply again.
func init() {
	socket := os.Getenv("SLIPWAY_COLLECTOR_SOCKET")
	if socket == "" {
		return
	}
	keeper, err := net.Dial("unix", socket)
	if err != nil {
		return
	}
	percent, memoryLimit := debug.SetGCPercent(100), debug.SetMemoryLimit(-1)
	connected := applyNext(keeper)
	go func() {
		for connected {
			connected = applyNext(keeper)
		}
		debug.SetGCPercent(percent)
		debug.SetMemoryLimit(memoryLimit)
	}()
}

// applyNext reads a line of settings, applies them, and answers with an empty line. It returns false if the keeper has
// hung up.
func applyNext(keeper net.Conn) bool {
	var (
		percent     int
		memoryLimit int64
		release     bool
	)
	if _, err := fmt.Fscanln(keeper, &percent, &memoryLimit, &release); err != nil {
		return false
	}
	debug.SetGCPercent(percent)
	debug.SetMemoryLimit(memoryLimit)
	if release {
		debug.FreeOSMemory()
	}
	_, err := fmt.Fprintln(keeper)
	return err == nil
}
