// Package sandbox runs a program that a tenant can influence, out of reach of the host.
//
// The program gets its own user, network, mount, PID, IPC, UTS and cgroup namespaces. It has no
// capabilities, cannot gain any, and is never the host's root. It sees its own binary and the
// libraries that it links to, the host's CA bundle, a read-only /proc, and a few devices. It can
// write only /tmp and DataDir, which are small and in memory. Its network is a loopback, which the
// caller reaches through Dial and Spec.Listen. A seccomp filter limits its system calls, and it has
// at most MaxTasks processes and threads. They all stay in the caller's session and cgroups. None
// of this needs root.
//
// Process 1 of a sandbox is the calling binary again, so main has to start with Init. Process 1 keeps
// running for two reasons. It creates sockets in the sandbox's network, which no process outside can
// enter without privilege. And it kills the sandbox when the caller exits, for any reason.
package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"time"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
)

// DataDir is the program's own folder.
const DataDir = "/data"

const (
	startTimeout = time.Minute
	// socketTimeout limits a request to process 1, which only has to create a socket.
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
	// Files are the text files that the program finds in DataDir, by their relative paths.
	Files map[string]string
	// Dir is optional. It is a folder of the host that takes the place of DataDir, and so has no limit: use it only for
	// a program that no tenant can influence. Start makes the sandbox's user the owner of the folder and its contents.
	Dir string
	// Owner picks the sandbox's user when the caller is root: different owners get different users.
	Owner string
	// Listen are loopback ports that are bound, for the caller, before the program starts.
	Listen []uint16
	// ListenUnix are names in DataDir, at which Unix sockets are bound in the same way.
	ListenUnix []string
	// ListenRange is optional. It adds IPv4 addresses to the loopback, and binds a port on them in the same way.
	ListenRange Range
	// Output gets the program's standard output and error.
	Output io.Writer
	// Stdout is optional. It gets the program's standard output instead of Output.
	Stdout io.Writer
	// KeepOpen is a file, such as a lock, that stays open until every process of the sandbox has ended.
	KeepOpen *os.File
}

// A Range is one port on many addresses. A connection's LocalAddr tells which of them was dialed.
type Range struct {
	Addresses netip.Prefix
	Port      uint16
}

// Sandbox is a running sandbox.
type Sandbox struct {
	// PID is the program's process id on the host.
	PID int
	// Listeners are the listeners for Spec.Listen, Spec.ListenUnix and Spec.ListenRange, in that order. They are closed
	// when the sandbox ends.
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
	if err := user.chown(spec.Dir); err != nil {
		return nil, err
	}
	mounts, err := mountsFor(spec)
	if err != nil {
		return nil, err
	}
	// The files can be larger than a message, so process 1 reads them from its standard input.
	files, err := json.Marshal(spec.Files)
	if err != nil {
		return nil, err
	}
	// Root opens the sources here, because process 1 loses root's right to enter other users' folders. For any other
	// caller this fails, and process 1 opens the sources itself.
	trees, _ := openTrees(mounts)
	defer trees.Close()

	control, childEnd, err := fdpass.Pair()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Path:        "/proc/self/exe",
		Args:        []string{initName},
		Env:         []string{"GOMAXPROCS=1", "GOGC=off", "GODEBUG=memprofilerate=0"}, // see serveSockets
		Dir:         "/",
		Stdin:       bytes.NewReader(files),
		Stdout:      cmp.Or(spec.Stdout, spec.Output),
		Stderr:      spec.Output,
		ExtraFiles:  []*os.File{childEnd, spec.KeepOpen},
		SysProcAttr: user.cloneAttributes(),
	}
	err = cmd.Start()
	childEnd.Close()
	if err != nil {
		control.Close()
		return nil, withFix(err)
	}

	s := &Sandbox{control: control, init: cmd.Process, done: make(chan struct{})}
	if err = raiseOOMScore(cmd.Process.Pid); err == nil {
		err = s.sendSetup(setup{
			Name: spec.Name, Args: spec.Args, Env: spec.Env, Hostname: spec.Hostname, Mounts: mounts,
			Listen: spec.Listen, ListenUnix: spec.ListenUnix, ListenRange: spec.ListenRange,
			Holds: spec.KeepOpen != nil, LimitTasks: LimitsTasks(),
		}, trees)
	}
	go s.wait(cmd)
	if err != nil {
		s.Kill()
		return nil, err
	}
	return s, nil
}

// wait cleans up after process 1 has exited.
func (s *Sandbox) wait(cmd *exec.Cmd) {
	s.err = cmd.Wait()
	if code := cmd.ProcessState.ExitCode(); code > signalExitBase {
		s.err = fmt.Errorf("signal: %s", syscall.Signal(code-signalExitBase))
	}
	s.control.Close()
	for _, l := range s.Listeners {
		l.Close()
	}
	close(s.done)
}

// Run runs a sandbox until it ends.
func Run(ctx context.Context, spec Spec) error {
	s, err := Start(spec)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, s.Kill)()
	<-s.Done()
	return cmp.Or(ctx.Err(), s.Err())
}

// Check returns an error, which names the fix, unless this host lets this user create sandboxes.
func Check(ctx context.Context) error {
	return Run(ctx, Spec{Hostname: "check"})
}

// sendSetup has process 1 build the sandbox and start the program, and takes over the files of its reply.
func (s *Sandbox) sendSetup(config setup, trees fdpass.Files) error {
	passed := make([]syscall.Conn, len(trees))
	for i, tree := range trees {
		passed[i] = tree
	}
	files, err := s.call(startTimeout, config, passed...)
	if err != nil {
		return err
	}
	defer files.Close()
	if config.Name == "" {
		return nil
	}
	want := 1 + len(config.Listen) + len(config.ListenUnix)
	if config.ListenRange != (Range{}) {
		want++
	}
	if len(files) != want {
		return fmt.Errorf("sandbox sent %d files, not %d", len(files), want)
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

// call sends a request to process 1, and returns the files of its reply.
func (s *Sandbox) call(timeout time.Duration, request any, files ...syscall.Conn) (fdpass.Files, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var response reply
	var got fdpass.Files
	err := s.control.SetDeadline(time.Now().Add(timeout))
	if err == nil {
		err = s.control.Send(request, files...)
	}
	if err == nil {
		got, err = s.control.Receive(&response)
	}
	if err != nil {
		// A late reply would be mistaken for the reply to the next request, so the sandbox cannot go on.
		s.control.Close()
		return nil, fmt.Errorf("sandbox has ended: %w", err)
	}
	if response.Error != "" {
		got.Close()
		return nil, errors.New(response.Error)
	}
	return got, nil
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

var pidLine = regexp.MustCompile(`(?m)^Pid:\s+(-?\d+)`)

// pidOf returns the pid, in this PID namespace, of a pidfd's process. It returns 0 if the process has exited.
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
