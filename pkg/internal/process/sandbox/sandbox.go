// Package sandbox runs a program that a tenant can influence, out of reach of the host.
//
// The program gets its own user, network, mount, PID, IPC, UTS and cgroup namespaces. It has no
// capabilities, cannot gain any, and is never the host's root. It sees its own binary and the
// libraries that it links to, the host's CA bundle, a read-only /proc, a few devices, a small /tmp,
// and its own folder at DataDir. Its network is a loopback, which the caller reaches through Dial
// and Spec.Listen. None of this needs root.
//
// Process 1 of a sandbox is the calling binary again, so main has to start with Init. It stays to
// make sockets in the sandbox's network, which no process outside can enter without privilege, and
// it ends the sandbox when the caller goes away, however that happens.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
)

// DataDir is where the program sees Spec.Dir.
const DataDir = "/data"

const (
	startTimeout = time.Minute
	// socketTimeout bounds a request to process 1, which only has to make a socket.
	socketTimeout = 30 * time.Second
)

// Spec describes a sandbox.
type Spec struct {
	// Program is the binary's path on the host. Inside, it is /bin/<Name>.
	Program string
	// Name is the program's name inside.
	Name string
	Args []string
	// Env is the whole environment.
	Env      []string
	Hostname string
	// Dir is the program's own folder, or empty for none. Start gives it, with its contents, to the
	// sandbox's user.
	Dir string
	// Owner picks the sandbox's user when the caller is root: different owners get different users.
	Owner string
	// Listen are loopback ports that are bound, for the caller, before the program starts.
	Listen []uint16
	// Output gets the program's standard output and error.
	Output io.Writer
	// Stdout, if set, gets its standard output instead.
	Stdout io.Writer
	// Hold is kept open until every process of the sandbox has ended. It is meant for a lock.
	Hold *os.File
	// Confine, if set, is given process 1 before the program starts.
	Confine func(pid int)
}

// Sandbox is a running sandbox.
type Sandbox struct {
	// PID is the program's process id on the host.
	PID int
	// Listeners are those of Spec.Listen, in order. They are closed when the sandbox ends.
	Listeners []net.Listener

	mu      sync.Mutex // one exchange with process 1 at a time
	control fdpass.Conn

	init *os.Process
	done chan struct{}
	err  error
}

// Start starts a sandbox. With no Spec.Program, it builds one that ends at once.
func Start(spec Spec) (*Sandbox, error) {
	user := userFor(spec.Owner)
	if err := user.own(spec.Dir); err != nil {
		return nil, err
	}
	mounts, err := mountsFor(spec)
	if err != nil {
		return nil, err
	}
	trees := cloneTrees(mounts)
	defer trees.Close()

	control, theirs, err := fdpass.Pair()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Path:        "/proc/self/exe",
		Args:        []string{initName},
		Env:         []string{"GOMAXPROCS=1", "GODEBUG=memprofilerate=0"},
		Dir:         "/",
		Stdout:      cmp.Or(spec.Stdout, spec.Output),
		Stderr:      spec.Output,
		ExtraFiles:  []*os.File{theirs, spec.Hold},
		SysProcAttr: user.cloneAttributes(),
	}
	err = cmd.Start()
	theirs.Close()
	if err != nil {
		control.Close()
		return nil, explain(err)
	}

	if spec.Confine != nil {
		spec.Confine(cmd.Process.Pid)
	}
	s := &Sandbox{control: control, init: cmd.Process, done: make(chan struct{})}
	err = s.launch(setup{
		Name: spec.Name, Args: spec.Args, Env: spec.Env, Hostname: spec.Hostname,
		Mounts: mounts, Listen: spec.Listen, Holds: spec.Hold != nil,
	}, trees)
	go func() {
		s.err = describeExit(cmd.Wait())
		control.Close()
		for _, l := range s.Listeners {
			l.Close()
		}
		close(s.done)
	}()
	if err != nil {
		s.Kill()
		return nil, err
	}
	return s, nil
}

// Run runs a sandbox until it ends.
func Run(ctx context.Context, spec Spec) error {
	s, err := Start(spec)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, s.Kill)()
	<-s.Done()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return s.Err()
}

// Check reports whether this host lets this user make sandboxes, and if not, how to mend that.
func Check(ctx context.Context) error {
	return Run(ctx, Spec{Hostname: "check"})
}

func (s *Sandbox) launch(config setup, trees fdpass.Files) error {
	passed := make([]syscall.Conn, len(trees))
	for i, tree := range trees {
		passed[i] = tree
	}
	files, err := s.ask(startTimeout, config, passed...)
	if err != nil {
		return err
	}
	defer files.Close()
	if config.Name == "" {
		return nil
	}
	if len(files) != 1+len(config.Listen) {
		return fmt.Errorf("sandbox sent %d files, not %d", len(files), 1+len(config.Listen))
	}
	if s.PID, err = pidOf(files[0]); err != nil {
		return err
	}
	for _, f := range files[1:] {
		l, err := net.FileListener(f)
		if err != nil {
			return err
		}
		s.Listeners = append(s.Listeners, l)
	}
	return nil
}

func (s *Sandbox) ask(timeout time.Duration, request any, files ...syscall.Conn) (fdpass.Files, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var answer reply
	var got fdpass.Files
	err := s.control.SetDeadline(time.Now().Add(timeout))
	if err == nil {
		err = s.control.Send(request, files...)
	}
	if err == nil {
		got, err = s.control.Receive(&answer)
	}
	if err != nil {
		// A late reply would be taken for the next request's, so the sandbox cannot go on.
		s.control.Close()
		return nil, fmt.Errorf("sandbox has ended: %w", err)
	}
	if answer.Error != "" {
		got.Close()
		return nil, errors.New(answer.Error)
	}
	return got, nil
}

// Dial connects to a port on the sandbox's loopback.
func (s *Sandbox) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	files, err := s.ask(socketTimeout, socketRequest{})
	if err != nil {
		return nil, err
	}
	socket, err := files.One()
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.SetWriteDeadline(time.Unix(1, 0)) })()
	if err := connect(socket, port); err != nil {
		return nil, fmt.Errorf("connect to port %d in the sandbox: %w", port, err)
	}
	return net.FileConn(socket)
}

// connect repeats connect(2) each time that the socket is writable, to learn how it went.
func connect(socket *os.File, port uint16) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	err = raw.Write(func(fd uintptr) bool {
		result = unix.Connect(int(fd), loopback(port))
		return !errors.Is(result, unix.EINPROGRESS) && !errors.Is(result, unix.EALREADY) && !errors.Is(result, unix.EINTR)
	})
	if err != nil || errors.Is(result, unix.EISCONN) {
		return err
	}
	return result
}

func loopback(port uint16) *unix.SockaddrInet4 {
	return &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: int(port)}
}

// Done is closed when every process of the sandbox has ended.
func (s *Sandbox) Done() <-chan struct{} { return s.done }

// Err says how the program ended, once Done is closed. It is nil for exit status 0.
func (s *Sandbox) Err() error { return s.err }

// Kill ends every process of the sandbox with SIGKILL, and waits for that.
func (s *Sandbox) Kill() {
	_ = s.init.Kill() // it may have ended already
	<-s.done
}

func describeExit(err error) error {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() > signalled {
		return fmt.Errorf("signal: %s", syscall.Signal(exit.ExitCode()-signalled))
	}
	return err
}

var pidLine = regexp.MustCompile(`(?m)^Pid:\s+(-?\d+)`)

// pidOf returns the id, in this PID namespace, of a pidfd's process. It is 0 if that has ended.
func pidOf(pidfd *os.File) (int, error) {
	info, err := os.ReadFile(fmt.Sprintf("/proc/self/fdinfo/%d", pidfd.Fd()))
	if err != nil {
		return 0, err
	}
	match := pidLine.FindSubmatch(info)
	if match == nil {
		return 0, errors.New("the kernel does not report a pidfd's process: " + kernelFix)
	}
	pid, err := strconv.Atoi(string(match[1]))
	return max(pid, 0), err
}
