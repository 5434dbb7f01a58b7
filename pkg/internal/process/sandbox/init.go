package sandbox

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/cap"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
)

const (
	initName = "slipway-sandbox"
	// These are the descriptors that process 1 inherits.
	controlFD = 3
	holdFD    = 4
	// signalExitBase is added to a signal's number to make an exit code, as in a shell.
	signalExitBase = 128
)

// setup is the first message to process 1. Its files, if any, are the sources of the mounts. The reply's files are the
// program's pidfd, followed by the listeners.
type setup struct {
	// Name is empty when there is no program.
	Name        string
	Args, Env   []string
	Hostname    string
	Mounts      []mount
	Listen      []uint16
	ListenUnix  []string
	ListenRange Range
	Holds       bool
	LimitTasks  bool
}

// socketRequest is every later message. The reply's file is an unconnected TCP socket.
type socketRequest struct{}

type reply struct{ Error string }

// Init runs the sandbox's init process, and never returns, if this process was started as process 1 of a sandbox. In
// any other process, it returns at once.
func Init() {
	if len(os.Args) != 1 || os.Args[0] != initName {
		return
	}
	code, err := runInit()
	if err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		code = 1
	}
	os.Exit(code)
}

func runInit() (exitCode int, err error) {
	if os.Getpid() != 1 {
		return 0, errors.New("not process 1 of a sandbox")
	}
	control, err := fdpass.FromFile(os.NewFile(controlFD, "control"))
	if err != nil {
		return 0, err
	}
	var config setup
	trees, err := control.Receive(&config)
	if err != nil {
		return 0, err
	}
	if config.Holds {
		unix.CloseOnExec(holdFD)
	}
	if err := isolate(config, trees); err != nil {
		return 1, control.Send(reply{Error: withFix(err).Error()})
	}
	if config.Name == "" {
		return 0, control.Send(reply{})
	}
	pid, err := startProgram(config, control)
	if err != nil {
		return 1, control.Send(reply{Error: err.Error()})
	}
	debug.FreeOSMemory()
	go func() {
		serveSockets(control)
		killAll()
	}()
	return reap(pid), nil
}

// isolate builds the sandbox, and drops all privileges. trees holds the open sources of the mounts, from openTrees. If
// the caller has sent none, isolate opens them itself.
func isolate(config setup, trees fdpass.Files) (err error) {
	if len(trees) == 0 {
		if trees, err = openTrees(config.Mounts); err != nil {
			return err
		}
	}
	defer trees.Close()
	if err := switchUser(); err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(config.Hostname)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	if err := bringUpLoopback(); err != nil {
		return fmt.Errorf("bring the loopback up: %w", err)
	}
	if addresses := config.ListenRange.Addresses; addresses.IsValid() {
		if err := addToLoopback(addresses); err != nil {
			return fmt.Errorf("add %s to the loopback: %w", addresses, err)
		}
	}
	unix.Umask(0o022)
	if err := enterRoot(config, trees); err != nil {
		return err
	}
	unix.Umask(0o077)
	if err := writeDataFiles(os.Stdin); err != nil {
		return fmt.Errorf("write the program's files: %w", err)
	}
	if err := cap.ModeNoPriv.Set(); err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	// The program runs as the same user. This keeps it out of /proc/1, which leads to the caller's files.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	return restrict(config.LimitTasks)
}

func bringUpLoopback() error {
	socket, err := newSocket(unix.AF_INET)
	if err != nil {
		return err
	}
	defer socket.Close()
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(int(socket.Fd()), unix.SIOCSIFFLAGS, request)
}

// addToLoopback makes every address of an IPv4 prefix local, as Linux does for any prefix on a loopback.
func addToLoopback(prefix netip.Prefix) error {
	const loopbackIndex = 1 // in every network namespace
	network := &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), 32)}
	return netlink.AddrAdd(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}},
		&netlink.Addr{IPNet: network, Scope: unix.RT_SCOPE_HOST})
}

func newSocket(family int) (*os.File, error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("make a socket: %w", err)
	}
	return os.NewFile(uintptr(fd), "socket"), nil
}

func listen(family int, address unix.Sockaddr) (*os.File, error) {
	socket, err := newSocket(family)
	if err != nil {
		return nil, err
	}
	fd := int(socket.Fd())
	if err := errors.Join(unix.Bind(fd, address), unix.Listen(fd, unix.SOMAXCONN)); err != nil {
		socket.Close()
		return nil, err
	}
	return socket, nil
}

// startProgram binds the caller's sockets, starts the program and answers the setup message.
func startProgram(config setup, control fdpass.Conn) (pid int, err error) {
	var listeners []syscall.Conn
	for _, port := range config.Listen {
		// The sandbox has only a loopback, so this is all of 127.0.0.0/8.
		socket, err := listen(unix.AF_INET, &unix.SockaddrInet4{Port: int(port)})
		if err != nil {
			return 0, fmt.Errorf("listen on port %d in the sandbox: %w", port, err)
		}
		defer socket.Close()
		listeners = append(listeners, socket)
	}
	for _, name := range config.ListenUnix {
		socket, err := listen(unix.AF_UNIX, &unix.SockaddrUnix{Name: DataDir + "/" + name})
		if err != nil {
			return 0, fmt.Errorf("listen on %s in the sandbox: %w", name, err)
		}
		defer socket.Close()
		listeners = append(listeners, socket)
	}
	if config.ListenRange != (Range{}) {
		socket, err := listen(unix.AF_INET, &unix.SockaddrInet4{Port: int(config.ListenRange.Port)})
		if err != nil {
			return 0, fmt.Errorf("listen on %s in the sandbox: %w", config.ListenRange.Addresses, err)
		}
		defer socket.Close()
		listeners = append(listeners, socket)
	}

	var fd int
	path := "/bin/" + config.Name
	pid, err = syscall.ForkExec(path, append([]string{config.Name}, config.Args...), &syscall.ProcAttr{
		Env: config.Env, Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{PidFD: &fd},
	})
	if errors.Is(err, unix.EACCES) {
		err = fmt.Errorf("%w: make the binary readable and executable for all (chmod a+rx)", err)
	}
	if err != nil {
		return 0, fmt.Errorf("run %s in its sandbox: %w", config.Name, err)
	}
	pidfd := os.NewFile(uintptr(fd), "pidfd")
	defer pidfd.Close()
	return pid, control.Send(reply{}, append([]syscall.Conn{pidfd}, listeners...)...)
}

// serveSockets answers socket requests, and returns when the caller has gone. It collects the garbage itself, because
// Go's collector would also run every two minutes in a sandbox that is idle.
func serveSockets(control fdpass.Conn) {
	const socketsPerCollection = 16
	for served := 1; ; served++ {
		if served%socketsPerCollection == 0 {
			runtime.GC()
		}
		if _, err := control.Receive(&socketRequest{}); err != nil || sendSocket(control) != nil {
			return
		}
	}
}

func sendSocket(control fdpass.Conn) error {
	socket, err := newSocket(unix.AF_INET)
	if err != nil {
		return control.Send(reply{Error: err.Error()})
	}
	defer socket.Close()
	return control.Send(reply{}, socket)
}

// killAll signals every other process of this PID namespace.
func killAll() { _ = unix.Kill(-1, unix.SIGKILL) }

// reap waits for the program, and then kills and reaps the processes that it left. The kernel would kill them too when
// process 1 exits, but only after it had closed Spec.KeepOpen.
func reap(program int) (exitCode int) {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return exitCode
		case pid == program && status.Signaled():
			exitCode = signalExitBase + int(status.Signal())
			killAll()
		case pid == program:
			exitCode = status.ExitStatus()
			killAll()
		}
	}
}
