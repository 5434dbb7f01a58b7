package sandbox

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/process/proclock"
)

// TestMain is also the program of the sandboxes, which it recognises by the program's name.
func TestMain(m *testing.M) {
	Init()
	if os.Args[0] != "guest" {
		os.Exit(m.Run())
	}
	switch os.Args[1] {
	case "report":
		entries, _ := os.ReadDir("/")
		for _, entry := range entries {
			if !strings.HasPrefix(entry.Name(), "lib") && entry.Name() != "usr" {
				fmt.Print(entry.Name(), " ")
			}
		}
		hostname, _ := os.Hostname()
		_, readInitErr := os.ReadDir("/proc/1/fd")
		nested := &exec.Cmd{
			Path:        "/bin/guest",
			Args:        []string{"guest", "nothing"},
			SysProcAttr: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER},
		}
		writeErr := os.WriteFile(DataDir+"/made", nil, 0o600)
		fmt.Println(hostname, os.Environ(), os.IsPermission(readInitErr), nested.Run() != nil, writeErr)
		os.Exit(7)
	case "calls":
		reportCalls()
	case "fill":
		fill(os.Args[2])
	case "threads":
		startThreads()
	case "unix":
		content, _ := os.ReadFile(DataDir + "/deep/file")
		out, _ := net.Dial("unix", DataDir+"/socket") //nolint:noctx // it is the test's own
		_, _ = out.Write(content)
		_, _ = io.Copy(io.Discard, out) // the listener would close with the sandbox
	case "relay":
		l, _ := net.Listen("tcp", "127.0.0.1:2000") //nolint:noctx // it runs until it is killed
		out, _ := net.Dial("tcp", "127.0.0.1:1025") //nolint:noctx // it runs until it is killed
		in, _ := l.Accept()
		_, _ = io.Copy(out, in)
	}
}

func guest(t *testing.T, args ...string) Spec {
	t.Helper()
	self, err := os.ReadFile("/proc/self/exe")
	require.NoError(t, err)
	program := filepath.Join(t.TempDir(), "guest")
	require.NoError(t, os.WriteFile(program, self, 0o700))
	require.NoError(t, os.Chmod(program, 0o755))
	return Spec{
		Program:  program,
		Name:     "guest",
		Args:     args,
		Hostname: "inside",
		Owner:    t.Name(),
	}
}

func TestWhatAProgramSees(t *testing.T) {
	var out bytes.Buffer
	spec := guest(t, "report")
	spec.Env, spec.Output, spec.Dir = []string{"ONLY=this"}, &out, t.TempDir()
	require.EqualError(t, Run(t.Context(), spec), "exit status 7")
	require.Equal(t, "bin data dev etc proc tmp inside [ONLY=this] true true <nil>\n", out.String())
	made, err := os.Stat(filepath.Join(spec.Dir, "made"))
	require.NoError(t, err)
	require.NotZero(t, made.Sys().(*syscall.Stat_t).Uid)
}

func TestSocketsCrossBothWaysAndTheSandboxEndsWithItsCaller(t *testing.T) {
	lockPath := filepath.Join(t.TempDir(), "lock")
	lock, err := proclock.TryAcquire(lockPath)
	require.NoError(t, err)
	spec := guest(t, "relay")
	spec.Listen, spec.KeepOpen = []uint16{1025}, lock.File
	box, err := Start(spec)
	require.NoError(t, err)
	defer box.Kill()
	require.NoError(t, lock.Close())

	from, err := box.Listeners[0].Accept()
	require.NoError(t, err)
	_, err = box.Dial(t.Context(), 2001)
	require.ErrorIs(t, err, unix.ECONNREFUSED)
	to, err := box.Dial(t.Context(), 2000)
	require.NoError(t, err)
	_, err = to.Write([]byte("ping"))
	require.NoError(t, err)
	got := make([]byte, 4)
	_, err = io.ReadFull(from, got)
	require.NoError(t, err)
	require.Equal(t, "ping", string(got))

	_, err = proclock.TryAcquire(lockPath)
	require.ErrorIs(t, err, proclock.ErrHeld)
	box.control.Close() // as the kernel does for a caller that is killed
	freed, err := proclock.Acquire(t.Context(), lockPath)
	require.NoError(t, err)
	defer freed.Close()
	require.ErrorIs(t, unix.Kill(box.PID, 0), unix.ESRCH)
}

func TestAProgramFindsItsFilesAndItsSocket(t *testing.T) {
	content := strings.Repeat("x", 2*fdpass.MaxMessage)
	spec := guest(t, "unix")
	spec.Files, spec.ListenUnix = map[string]string{"deep/file": content}, []string{"socket"}
	box, err := Start(spec)
	require.NoError(t, err)
	defer box.Kill()
	from, err := box.Listeners[0].Accept()
	require.NoError(t, err)
	defer from.Close()
	got := make([]byte, len(content))
	_, err = io.ReadFull(from, got)
	require.NoError(t, err)
	require.Equal(t, content, string(got))
}

func TestAScriptIsRefused(t *testing.T) {
	script := filepath.Join(t.TempDir(), "k3s")
	require.NoError(t, os.WriteFile(script, []byte("#!/bin/sh\nexec the-real-one\n"), 0o700))
	_, err := Start(Spec{Program: script, Name: "k3s"})
	require.ErrorContains(t, err, "not a Linux binary")
}

func TestEachRestrictionHasItsFix(t *testing.T) {
	for setting, want := range map[string]string{
		"kernel.unprivileged_userns_clone=0":             "unprivileged_userns_clone=1",
		"kernel.apparmor_restrict_unprivileged_userns=1": "apparmor_restrict_unprivileged_userns=0",
		"": "seccomp",
	} {
		sysctl := func(name string) string { return strings.TrimPrefix(setting, name+"=") }
		require.Contains(t, fixFor(unix.EPERM, sysctl), want)
	}
}

func TestAnIDHasToBeMapped(t *testing.T) {
	require.True(t, isMapped("         0          0 4294967295\n", firstHostID))
	require.False(t, isMapped("0 1000 1\n1 100000 65536\n", firstHostID))
}
