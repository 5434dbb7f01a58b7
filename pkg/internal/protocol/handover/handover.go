// Package handover moves a front's listening sockets between processes. The sockets are never closed, so no connection
// is refused while the front restarts or is replaced.
package handover

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

const timeout = 10 * time.Second

// Sockets are a front's listeners.
type Sockets struct {
	// Shared is the host's public port, which all clusters share. It is nil if nobody has bound it yet.
	Shared *net.TCPListener
	// Nodes holds the node ports by number.
	Nodes map[uint16]*net.TCPListener
}

// offerMessage is the running front's first message, and carries its shared socket and its lock. NodePorts is the
// number of nodePortMessages that follow.
type offerMessage struct {
	NodePorts int `json:"nodePorts,omitempty"`
}

// nodePortMessage carries a port's socket, or no socket if the port has been released.
type nodePortMessage struct {
	Port uint16 `json:"port"`
}

// takeOverMessage is a successor's answer to an offer.
type takeOverMessage struct {
	Done bool `json:"done"`
}

// Offer sends the front's sockets and its lock to every process that connects. It returns when one of them has taken
// over, or ctx ends.
func Offer(ctx context.Context, dir state.Dir, sockets func() Sockets, lock proclock.Lock) error {
	l, err := fdpass.Listen(dir.Socket(state.RoleFront))
	if err != nil {
		return err
	}
	for conn := range fdpass.Accepted(ctx, l) {
		var answer takeOverMessage
		if sendOffer(conn, sockets(), lock) == nil {
			_, _ = conn.Receive(&answer) // without an answer, this front keeps running
		}
		conn.Close()
		if answer.Done {
			break
		}
	}
	return nil
}

func sendOffer(conn fdpass.Conn, sockets Sockets, lock proclock.Lock) error {
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	if err := conn.Send(offerMessage{len(sockets.Nodes)}, sockets.Shared, lock.File); err != nil {
		return err
	}
	for port, l := range sockets.Nodes {
		if conn.Send(nodePortMessage{port}, l) == nil {
			continue
		}
		// The port has just been released, and its socket closed.
		if err := conn.Send(nodePortMessage{port}); err != nil {
			return err
		}
	}
	return nil
}

// Share returns copies of the running front's sockets. That front keeps running.
func Share(dir state.Dir) (Sockets, error) {
	conn, err := fdpass.Dial(dir.Socket(state.RoleFront))
	if err != nil {
		return Sockets{}, err
	}
	defer conn.Close()
	sockets, lock, err := receiveOffer(conn)
	if err == nil {
		lock.Close()
	}
	return sockets, err
}

// TakeOver makes this process the front, and returns the sockets and the lock of that role. The running front then
// finishes its requests and exits.
func TakeOver(dir state.Dir) (sockets Sockets, lock proclock.Lock, err error) {
	conn, err := fdpass.Dial(dir.Socket(state.RoleFront))
	if err != nil {
		return sockets, lock, fmt.Errorf("ask the running front for its socket: %w", err)
	}
	defer conn.Close()

	sockets, lock, err = receiveOffer(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return sockets, lock, errors.New("the running front does not answer: slipway doctor names its process")
	}
	if err != nil {
		return sockets, lock, fmt.Errorf("get the running front's socket: %w", err)
	}
	if err = errors.Join(conn.Send(takeOverMessage{true}), lock.SetPID(os.Getpid())); err != nil {
		lock.Close()
	}
	return sockets, lock, err
}

func receiveOffer(conn fdpass.Conn) (sockets Sockets, lock proclock.Lock, err error) {
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return sockets, lock, err
	}
	var offer offerMessage
	files, err := conn.Receive(&offer)
	defer func() {
		if err != nil {
			files.Close()
		}
	}()
	if err != nil {
		return sockets, lock, err
	}
	if len(files) != 2 {
		return sockets, lock, fmt.Errorf("it sent %d files", len(files))
	}
	if sockets.Shared, err = toListener(files[0]); err != nil {
		return sockets, lock, err
	}

	sockets.Nodes = map[uint16]*net.TCPListener{}
	for range offer.NodePorts {
		port, l, err := receiveNodePort(conn)
		if err != nil {
			return sockets, lock, err
		}
		if l != nil {
			sockets.Nodes[port] = l
		}
	}
	return sockets, proclock.Lock{File: files[1]}, nil
}

// receiveNodePort returns a nil listener for a port that has been released.
func receiveNodePort(conn fdpass.Conn) (port uint16, l *net.TCPListener, err error) {
	var message nodePortMessage
	files, err := conn.Receive(&message)
	if err != nil {
		return 0, nil, err
	}
	defer files.Close()
	if len(files) == 1 {
		l, err = toListener(files[0])
	}
	return message.Port, l, err
}

// toListener turns a received file into a listener, and closes the file.
func toListener(f *os.File) (*net.TCPListener, error) {
	defer f.Close()
	l, err := net.FileListener(f)
	if err != nil {
		return nil, fmt.Errorf("use the socket that was passed: %w", err)
	}
	tcp, ok := l.(*net.TCPListener)
	if !ok {
		return nil, errors.Join(errors.New("the socket that was passed is not a TCP socket"), l.Close())
	}
	return tcp, nil
}
