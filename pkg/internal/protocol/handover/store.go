package handover

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/state"
)

// StoreFD leaves a node port's socket with the process that restarts the front: "slipway up", or else
// systemd's file descriptor store. A nil listener removes the port from the store. Without such a process, StoreFD
// does nothing.
func StoreFD(dir state.Dir, port uint16, l *net.TCPListener) error {
	if !dir.IsRunning(state.RoleUp) {
		return notifySystemd(port, l)
	}
	conn, err := fdpass.Dial(dir.Socket(state.RoleUp))
	if err != nil {
		return err
	}
	defer conn.Close()
	var sockets []syscall.Conn
	if l != nil {
		sockets = append(sockets, l)
	}
	_ = conn.SetDeadline(time.Now().Add(timeout)) // if this fails, so does Send
	if err := conn.Send(nodePortMessage{port}, sockets...); err != nil {
		return err
	}
	_, err = conn.Receive(&struct{}{})
	return err
}

// notifySystemd speaks sd_notify(3). go-systemd cannot send a file descriptor.
func notifySystemd(port uint16, l *net.TCPListener) error {
	address := os.Getenv("NOTIFY_SOCKET")
	if address == "" {
		return nil
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	send := func(verb string, rights []byte) error {
		message := verb + "=1\nFDNAME=" + nodeSocketName(port)
		return unix.Sendmsg(fd, []byte(message), rights, &unix.SockaddrUnix{Name: address}, 0)
	}
	if l == nil {
		return send("FDSTOREREMOVE", nil)
	}
	raw, err := l.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(socket uintptr) { err = send("FDSTORE", unix.UnixRights(int(socket))) })
	return errors.Join(controlErr, err)
}

// ServeFDStore is the other end of StoreFD, for "slipway up". Until ctx ends, it calls store for each request.
func ServeFDStore(ctx context.Context, dir state.Dir, store func(port uint16, l *net.TCPListener)) error {
	l, err := fdpass.Listen(dir.Socket(state.RoleUp))
	if err != nil {
		return err
	}
	go func() {
		for conn := range fdpass.Accepted(ctx, l) {
			_ = conn.SetDeadline(time.Now().Add(timeout)) // it fails only on a closed connection
			if port, socket, err := receiveNodePort(conn); err == nil {
				store(port, socket)
				_ = conn.Send(struct{}{}) // the front may have exited
			}
			conn.Close()
		}
	}()
	return nil
}
