// Package ports reserves loopback ports for programs that cannot be handed a socket.
//
// Such a program listens seconds after its port was chosen, and another process could choose the same port meanwhile.
// A reservation prevents that. It is a socket that is bound but does not listen, and it lasts until its context ends.
// A reserved port is not chosen again, by this package or by the kernel. A server that sets SO_REUSEADDR, as Go
// programs and PostgreSQL do, can still listen on it.
package ports

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Stable ports are below the kernel's ephemeral range, so no outgoing connection takes one while its owner is down.
const (
	firstStablePort = 20000
	stablePortCount = 10000
)

// IP is the loopback address.
const IP = "127.0.0.1"

// Loopback returns the host:port of a port on the loopback.
func Loopback(port uint16) string { return net.JoinHostPort(IP, strconv.Itoa(int(port))) }

// Reserve reserves a given port of 127.0.0.1. It fails if a server listens there, but not if the port is reserved
// already, or has connections that an earlier server left.
func Reserve(ctx context.Context, port uint16) error {
	_, err := reserve(ctx, request{ip: [4]byte{127, 0, 0, 1}, port: port, mayBeBound: true})
	return err
}

// ReserveStable chooses and reserves a port for an owner that saves it for later runs. The port is not one of excluded.
func ReserveStable(ctx context.Context, excluded ...uint16) (port uint16, err error) {
	for range 100 {
		port = firstStablePort + rand.N[uint16](stablePortCount)
		if slices.Contains(excluded, port) {
			continue
		}
		if port, err = reserve(ctx, request{port: port}); err == nil {
			return port, nil
		}
	}
	return 0, fmt.Errorf("find a free port: %w", err)
}

// ReserveEphemeral reserves a port that the kernel chooses, on every IPv4 address.
func ReserveEphemeral(ctx context.Context) (uint16, error) { return reserve(ctx, request{}) }

// request describes a reservation. The zero value asks for any port that is free on every address.
type request struct {
	ip   [4]byte
	port uint16
	// mayBeBound accepts a port that other sockets have bound, if none of them listens.
	mayBeBound bool
}

func reserve(ctx context.Context, r request) (uint16, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("reserve a port: %w", err)
	}
	port, err := bind(fd, r)
	if err != nil {
		unix.Close(fd)
		return 0, fmt.Errorf("reserve port %d: %w", r.port, err)
	}
	context.AfterFunc(ctx, func() { unix.Close(fd) })
	return port, nil
}

// bind binds fd and returns its port. Two sockets can share a port only if both have SO_REUSEADDR. The option is off
// during the bind, unless r accepts a bound port. It is always on afterwards, so that the server can bind too.
func bind(fd int, r request) (uint16, error) {
	allowReuse := func() error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) }
	if r.mayBeBound {
		if err := allowReuse(); err != nil {
			return 0, err
		}
	}
	if err := unix.Bind(fd, &unix.SockaddrInet4{Addr: r.ip, Port: int(r.port)}); err != nil {
		return 0, err
	}
	bound, err := unix.Getsockname(fd)
	if err != nil {
		return 0, err
	}
	return uint16(bound.(*unix.SockaddrInet4).Port), allowReuse() //nolint:gosec // a port has 16 bits
}
