// Package ports finds loopback ports for programs that cannot be handed a socket.
package ports

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
)

// Ports are picked below the kernel's ephemeral range, where any outgoing connection could take a port while its owner
// is down.
const (
	firstPort = 20000
	portCount = 10000
)

// IP is the loopback address.
const IP = "127.0.0.1"

// Loopback returns the host:port of a port on the loopback.
func Loopback(port uint16) string { return net.JoinHostPort(IP, strconv.Itoa(int(port))) }

// FindFree returns a port on which nothing listens, and that is not one of taken.
func FindFree(ctx context.Context, taken ...uint16) (port uint16, err error) {
	for range 100 {
		port = firstPort + rand.N[uint16](portCount)
		if slices.Contains(taken, port) {
			continue
		}
		if err = CheckFree(ctx, port); err == nil {
			return port, nil
		}
	}
	return 0, fmt.Errorf("find a free port: %w", err)
}

// CheckFree returns an error if it cannot listen on a port.
func CheckFree(ctx context.Context, port uint16) error {
	l, err := (&net.ListenConfig{}).Listen(ctx, "tcp", Loopback(port))
	if err != nil {
		return err
	}
	return l.Close()
}
