package fdpass

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Listen listens at path, and replaces any socket that is there. Closing the listener does not remove the path, which
// by then may belong to a successor.
func Listen(path string) (*net.UnixListener, error) { return listen("unixpacket", path) }

// ListenStream is like Listen for a SOCK_STREAM socket. Unlike net.Listen, it accepts a path of any length.
func ListenStream(path string) (*net.UnixListener, error) { return listen("unix", path) }

func listen(network, path string) (*net.UnixListener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	l, err := withAddr(network, path, func(a *net.UnixAddr) (*net.UnixListener, error) {
		return net.ListenUnix(a.Net, a)
	})
	if err != nil {
		return nil, err
	}
	l.SetUnlinkOnClose(false)
	if err := os.Chmod(path, 0o600); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// acceptDelay is the wait after a failed accept, which usually means that the process is out of descriptors.
const acceptDelay = 100 * time.Millisecond

// Accepted yields the connections of a listener from Listen, until ctx ends or the caller leaves the loop. It then
// closes the listener. The caller closes each connection.
func Accepted(ctx context.Context, l *net.UnixListener) iter.Seq[Conn] {
	return func(yield func(Conn) bool) {
		defer l.Close()
		defer context.AfterFunc(ctx, func() { l.Close() })()
		for ctx.Err() == nil {
			switch conn, err := l.AcceptUnix(); {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				time.Sleep(acceptDelay)
			case !yield(Conn{conn}):
				return
			}
		}
	}
}

// Dial connects to the socket at path.
func Dial(path string) (Conn, error) {
	c, err := withAddr("unixpacket", path, dialUnix)
	return Conn{c}, err
}

// DialStream connects to a socket of ListenStream.
func DialStream(path string) (net.Conn, error) {
	c, err := withAddr("unix", path, dialUnix)
	if err != nil {
		return nil, err
	}
	return c, nil
}

func dialUnix(addr *net.UnixAddr) (*net.UnixConn, error) { return net.DialUnix(addr.Net, nil, addr) }

// withAddr calls use with a short address for path, which goes through a descriptor of its folder. A socket address
// holds only 107 bytes.
func withAddr[T any](network, path string, use func(*net.UnixAddr) (*T, error)) (*T, error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	name := fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
	v, err := use(&net.UnixAddr{Net: network, Name: name})
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return nil, fmt.Errorf("%s: %w", path, op.Err)
	}
	return v, err
}
