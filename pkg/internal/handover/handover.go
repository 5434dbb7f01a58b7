// Package handover moves a front's listening socket between processes, so that it is never closed, and
// no connection is refused.
package handover

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"syscall"
	"time"

	"slipway.dev/slipway/pkg/internal/fdpass"
	"slipway.dev/slipway/pkg/internal/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// Variable says, as systemd does, how many sockets a process has inherited from firstFD on.
	Variable = "LISTEN_FDS"
	firstFD  = 3
	timeout  = 10 * time.Second
)

// The running front sends an empty message with its socket and its lock. A successor answers with this.
type takeOver struct {
	Done bool `json:"done"`
}

// Inherited returns the socket that systemd or "slipway up" has passed, or nil.
func Inherited() (*net.TCPListener, error) {
	count, pid := os.Getenv(Variable), os.Getenv("LISTEN_PID")
	for _, name := range []string{Variable, "LISTEN_PID", "LISTEN_FDNAMES"} {
		os.Unsetenv(name)
	}
	// A parent in Go cannot know the process id in time to set it.
	if count == "" || count == "0" || (pid != "" && pid != strconv.Itoa(os.Getpid())) {
		return nil, nil
	}
	if count != "1" {
		return nil, fmt.Errorf("%s is %s: pass the front one socket", Variable, count)
	}
	f := os.NewFile(firstFD, "socket")
	defer f.Close()
	return listenerOf(f)
}

func listenerOf(f *os.File) (*net.TCPListener, error) {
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

// Offer gives the socket to whoever asks, and returns when one has taken over, or ctx ends.
func Offer(ctx context.Context, dir state.Dir, socket syscall.Conn, lock proclock.Lock) error {
	l, err := fdpass.Listen(dir.Socket(state.RoleFront))
	if err != nil {
		return err
	}
	defer l.Close()
	defer context.AfterFunc(ctx, func() { l.Close() })()
	for ctx.Err() == nil {
		accepted, err := l.AcceptUnix()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, unless ctx has ended
			continue
		}
		var answer takeOver
		conn := fdpass.Conn{UnixConn: accepted}
		if conn.SetDeadline(time.Now().Add(timeout)) == nil && conn.Send(struct{}{}, socket, lock.File) == nil {
			_, _ = conn.Receive(&answer) // without one, this front goes on
		}
		if conn.Close(); answer.Done {
			break
		}
	}
	return nil
}

// Taken is what a running front has offered. That front goes on, unless TakeOver is called.
type Taken struct {
	Listener *net.TCPListener
	conn     fdpass.Conn
	lock     proclock.Lock
}

// Take asks the running front for its socket. The caller calls Share or TakeOver next.
func Take(dir state.Dir) (*Taken, error) {
	conn, err := fdpass.Dial(dir.Socket(state.RoleFront))
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil, errors.New("the running front does not offer its socket, as those of the first releases do not: stop it, and then start this one")
	} else if err != nil {
		return nil, fmt.Errorf("ask the running front for its socket: %w", err)
	}
	var files fdpass.Files
	if err = conn.SetDeadline(time.Now().Add(timeout)); err == nil {
		files, err = conn.Receive(&struct{}{})
	}
	if err == nil && len(files) != 2 {
		err = fmt.Errorf("it sent %d files", len(files))
	}
	t := &Taken{conn: conn}
	if err == nil {
		t.Listener, err = listenerOf(files[0])
	}
	if err != nil {
		files.Close()
		conn.Close()
		return nil, fmt.Errorf("get the running front's socket: %w", err)
	}
	files[0].Close()
	t.lock = proclock.Lock{File: files[1]}
	return t, nil
}

// Share keeps only the socket.
func (t *Taken) Share() {
	t.conn.Close()
	t.lock.Close()
}

// TakeOver makes this process the front, and returns that role's lock. The other finishes its requests.
func (t *Taken) TakeOver() (proclock.Lock, error) {
	defer t.conn.Close()
	if err := errors.Join(t.conn.Send(takeOver{true}), t.lock.SetPID(os.Getpid())); err != nil {
		return proclock.Lock{}, errors.Join(err, t.lock.Close())
	}
	return t.lock, nil
}
