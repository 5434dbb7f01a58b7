// Package fdpass sends JSON messages, each with open files, over a SOCK_SEQPACKET Unix socket.
//
// The kernel keeps the message boundaries, so there is no framing, and a message and its files
// arrive together or not at all.
package fdpass

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// MaxMessage is the size of the largest encoded message.
	MaxMessage = 64 << 10
	maxFiles   = 16
)

var buffers = sync.Pool{New: func() any { return new([MaxMessage]byte) }}

// Conn is one end of a connection.
type Conn struct{ *net.UnixConn }

// Pair returns a connection, and its other end as a file for a child process.
func Pair() (Conn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return Conn{}, nil, fmt.Errorf("make a socket pair: %w", err)
	}
	remote := os.NewFile(uintptr(fds[1]), "fdpass")
	local, err := FromFile(os.NewFile(uintptr(fds[0]), "fdpass"))
	if err != nil {
		remote.Close()
		return Conn{}, nil, err
	}
	return local, remote, nil
}

// FromFile returns the connection that f holds, and closes f.
func FromFile(f *os.File) (Conn, error) {
	defer f.Close()
	c, err := net.FileConn(f)
	if err != nil {
		return Conn{}, err
	}
	u, ok := c.(*net.UnixConn)
	if !ok {
		c.Close()
		return Conn{}, errors.New("not a unix socket")
	}
	return Conn{u}, nil
}

// Send sends msg with copies of the files. The caller still has to close its own.
func (c Conn) Send(msg any, files ...syscall.Conn) error {
	data, err := json.Marshal(msg)
	if err != nil {
		return err
	}
	if len(data) > MaxMessage || len(files) > maxFiles {
		return fmt.Errorf("message of %d bytes and %d files is too large", len(data), len(files))
	}
	return withDescriptors(files, nil, func(fds []int) error {
		var rights []byte
		if len(fds) > 0 {
			rights = unix.UnixRights(fds...)
		}
		_, _, err := c.WriteMsgUnix(data, rights, nil)
		return err
	})
}

// withDescriptors calls use with the files' descriptors, and keeps every file open until it returns. It avoids File.Fd,
// which would switch a file to blocking mode, for the receiver too.
func withDescriptors(files []syscall.Conn, fds []int, use func([]int) error) error {
	if len(files) == 0 {
		return use(fds)
	}
	raw, err := files[0].SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	err = raw.Control(func(fd uintptr) { useErr = withDescriptors(files[1:], append(fds, int(fd)), use) })
	return cmp.Or(err, useErr)
}

// Receive reads one message into msg, and returns its files. It returns io.EOF when the other end
// has closed.
func (c Conn) Receive(msg any) (Files, error) {
	buf := buffers.Get().(*[MaxMessage]byte)
	defer buffers.Put(buf)
	oob := make([]byte, unix.CmsgSpace(maxFiles*4))
	n, oobn, flags, _, err := c.ReadMsgUnix(buf[:], oob)
	if errors.Is(err, io.EOF) {
		return nil, io.EOF
	}
	if err != nil {
		return nil, err
	}
	files, err := parseRights(oob[:oobn])
	if err == nil && flags&(unix.MSG_TRUNC|unix.MSG_CTRUNC) != 0 {
		err = errors.New("message was truncated: it is too large, or this process is out of file descriptors")
	}
	if err == nil {
		err = json.Unmarshal(buf[:n], msg)
	}
	if err != nil {
		files.Close()
		return nil, err
	}
	return files, nil
}

// Peek reads the next message into msg, and leaves it in the socket with its files. If this end closes while a message
// is still unread, the sender gets ECONNRESET.
func (c Conn) Peek(msg any) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	buf := buffers.Get().(*[MaxMessage]byte)
	defer buffers.Put(buf)
	var (
		n       int
		recvErr error
	)
	err = raw.Read(func(fd uintptr) bool {
		n, _, recvErr = unix.Recvfrom(int(fd), buf[:], unix.MSG_PEEK)
		return !errors.Is(recvErr, unix.EAGAIN)
	})
	if err := errors.Join(err, recvErr); err != nil {
		return err
	}
	return json.Unmarshal(buf[:n], msg)
}

func parseRights(oob []byte) (Files, error) {
	messages, err := unix.ParseSocketControlMessage(oob)
	if err != nil {
		return nil, err
	}
	var files Files
	for i := range messages {
		fds, err := unix.ParseUnixRights(&messages[i])
		if err != nil {
			return files, err
		}
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "passed"))
		}
	}
	return files, nil
}

// Files are the files of one message.
type Files []*os.File

// Close closes all the files.
func (fs Files) Close() {
	for _, f := range fs {
		f.Close()
	}
}

// One returns the only file. If there is not exactly one, it closes them all and fails.
func (fs Files) One() (*os.File, error) {
	if len(fs) != 1 {
		fs.Close()
		return nil, fmt.Errorf("got %d files with a message that carries one", len(fs))
	}
	return fs[0], nil
}

// Conn returns the only file as a network connection, and closes the files.
func (fs Files) Conn() (net.Conn, error) {
	f, err := fs.One()
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return net.FileConn(f)
}
