package sandbox

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// run returns what a guest prints, and how it ends.
func run(t *testing.T, args ...string) (string, error) {
	var out bytes.Buffer
	spec := guest(t, args...)
	spec.Output = &out
	err := Run(t.Context(), spec)
	return out.String(), err
}

// reportCalls runs in the guest. Without a filter, none of these calls would fail with EPERM.
func reportCalls() {
	fmt.Println("getcwd:", second(unix.Getcwd(make([]byte, 8))))
	fmt.Println("unshare:", unix.Unshare(unix.CLONE_FS))
	fmt.Println("setsid:", second(unix.Setsid()))
	fmt.Println("memfd_create:", second(unix.MemfdCreate("file", 0)))
}

func second[T any](_ T, err error) error { return err }

func TestOnlyListedCallsAreAllowed(t *testing.T) {
	out, err := run(t, "calls")
	require.NoError(t, err)
	require.Equal(t, `getcwd: <nil>
unshare: operation not permitted
setsid: operation not permitted
memfd_create: operation not permitted
`, out)
}

// fill runs in the guest. It tries to write twice the bytes, and then twice the files, that a folder should take.
func fill(dir string) {
	fmt.Println(os.WriteFile(dir+"/large", make([]byte, 32<<20), 0o600))
	var err error
	for i := 0; i < 2048 && err == nil; i++ {
		err = os.Mkdir(fmt.Sprint(dir, "/", i), 0o700)
	}
	fmt.Println(err)
}

func TestWhatAProgramCanWriteIsBounded(t *testing.T) {
	for _, dir := range []string{DataDir, "/tmp"} {
		out, err := run(t, "fill", dir)
		require.NoError(t, err)
		require.Regexp(t, `^write \S+: no space left on device\nmkdir \S+/10\d\d: no space left on device\n$`, out)
	}
}

// startThreads runs in the guest. It tries to start a few more threads than it may have.
func startThreads() {
	for range MaxTasks() + 8 {
		started := make(chan struct{})
		go func() {
			runtime.LockOSThread()
			close(started)
			select {}
		}()
		<-started
		fmt.Print("+")
	}
}

func TestThreadsAreLimitedForEachSandbox(t *testing.T) {
	out, err := run(t, "threads")
	if !LimitsTasks() {
		require.NoError(t, err)
		return
	}
	require.Error(t, err)
	started := len(out) - len(strings.TrimLeft(out, "+"))
	require.InDelta(t, MaxTasks()-16, started, 16, "only the sandbox's own threads count")
}

func TestAProgramInheritsItsLimits(t *testing.T) {
	spec := guest(t, "relay")
	spec.Listen = []uint16{1025}
	box, err := Start(spec)
	require.NoError(t, err)
	defer box.Kill()
	read := func(name string) string {
		content, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", box.PID, name))
		require.NoError(t, err)
		return string(content)
	}
	require.Equal(t, "1000\n", read("oom_score_adj"))
	require.Regexp(t, `Max core file size +0 +0 `, read("limits"))
	ours, _ := unix.Getsid(0)
	theirs, err := unix.Getsid(box.PID)
	require.NoError(t, err)
	require.Equal(t, ours, theirs, "it is in the caller's session")
}

func TestKernelReleasesAreComparedByNumber(t *testing.T) {
	for release, want := range map[string]bool{
		"5.14.0-427.el9.x86_64": true, "6.1.0": true, "10.0": true, "5.13.19": false, "5.4.0": false, "": false,
	} {
		require.Equal(t, want, isAtLeast(release, 5, 14), release)
	}
}
