//go:build e2e

package e2e

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/e2e/internal/stack"
)

func assertOneLine(t *testing.T, stderr string) {
	t.Helper()
	assert.Equal(t, 1, strings.Count(stderr, "\n"), "want one line, got:\n%s", stderr)
}

func TestAHostsFaultIsOneLineWithTheFix(t *testing.T) {
	parallel(t, 5*time.Second)
	in := &stack.Instance{Dir: t.TempDir()}

	t.Run("an address or a folder in use", func(t *testing.T) {
		taken, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer taken.Close()
		_, port, _ := net.SplitHostPort(taken.Addr().String())
		for _, flag := range []string{"--port", "--kcp-port"} {
			assertOneLine(t, in.Slipway("up", "--detach", flag, port).Fails(t, "port "+port, "in use", "another "+flag))
		}
		assertOneLine(t, in.Slipway("front", "--listen", taken.Addr().String()).Fails(t, "in use", "another --listen"))
		assertOneLine(t, shared.Slipway("front").Fails(t, "already runs", "another --state-dir", "--replace"))
	})
	t.Run("a bad flag", func(t *testing.T) { testBadFlags(t, in) })
	t.Run("no user namespaces", func(t *testing.T) {
		for _, args := range [][]string{{"up", "--detach"}, {"doctor"}} {
			// The limit is that of a user namespace that is made for this command, and not the machine's.
			const script = `echo 0 > /proc/sys/user/max_user_namespaces && exec "$0" "$@"`
			slipway := in.Slipway(args...)
			cmd := stack.Command{Path: "sh",
				Args: append([]string{"-c", script, slipway.Path}, slipway.Args...)}.Cmd(t.Context())
			cmd.SysProcAttr = &syscall.SysProcAttr{
				Cloneflags:  syscall.CLONE_NEWUSER,
				UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
				GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
			}
			result := stack.Collect(cmd)
			assert.Equal(t, 1, result.Code, args[0])
			assertOneLine(t, result.Stderr)
			stack.Contains(t, result.Stdout+result.Stderr, "user namespace", "sysctl -w user.max_user_namespaces")
		}
	})
	assert.Empty(t, stack.ProcessesMatching(t, in.Dir))
}

func testBadFlags(t *testing.T, in *stack.Instance) {
	absent := filepath.Join(in.Dir, "none")
	assertOneLine(t, in.Slipway("up", "--k3s", absent).Fails(t, "--k3s", "no such file"))
	assertOneLine(t, in.Slipway("up", "--k3s", "/bin/true").Fails(t, "is not k3s"))
	assertOneLine(t, in.Slipway("up", "--vault", absent).Fails(t, "--vault", "no such file"))
	key := stack.File(t, "key", "key")
	assertOneLine(t, in.Slipway("up", "--vault-key-file", key).Fails(t, "storage", "is empty", "put the storage back"))

	kubeconfig := filepath.Join(shared.Dir, "provider.kubeconfig")
	for flag, want := range map[string]string{
		"--vault-address=vault:8200":                 "is not a URL",
		"--vault-address=http://vault.invalid":       "in the clear",
		"--vault-address=https://vault.invalid":      "--vault-token-file is missing",
		"--k3s-gc-percent=5":                         "from 10 to 800",
		"--vault-token-file=token":                   "give its --vault-address",
		"--external-secrets-crds=/dev/null":          "is not the CRD bundle",
		"--external-secrets=/nonexistent/controller": "does not name a program",
	} {
		assertOneLine(t, in.Slipway("provider", "--kubeconfig", kubeconfig, flag).Fails(t, want))
	}
}
