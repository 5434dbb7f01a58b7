// Package stack starts the real Slipway for tests, and drives it as its users do.
package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/internal/ports"
)

// Users are the token users of an instance's kcp, besides admin and demo. Each user is in the group
// NAME-team.
var Users = []string{"alice", "bob", "member", "viewer", "editor", "admin2", "system:admin"}

// noSpares saves the boots of spares. A test that needs some gives the flag again.
const noSpares = "--spares=0"

// ProviderFlags are passed to every provider, before a test's own flags.
var ProviderFlags []string

// Bin returns the path of a program that "make build" made.
func Bin(name string) string {
	_, self, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(self), "..", "..", "..", "bin", name)
}

// Component returns the path of an upstream program, and builds it if necessary.
func Component(name string) (string, error) {
	cmd := exec.CommandContext(context.Background(), Bin("slipway"), "components", "path", name)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("find %s (run make e2e, which builds slipway first): %w", name, err)
	}
	return strings.TrimSpace(string(out)), nil
}

// Instance is one "slipway up".
type Instance struct {
	// Dir is its state folder.
	Dir string
	// Flags are passed to each "up", or to each provider of a Host or a Standalone.
	Flags []string
	// Binary is the slipway program. Empty means the one that "make build" made.
	Binary string

	// netns is set for a Host. Commands run in that namespace, because the addresses in the state folder mean
	// something else outside it.
	netns *namespace
}

// New prepares an instance in a folder of its own, without starting it.
func New(flags ...string) (*Instance, error) {
	root, err := os.MkdirTemp("", "slipway-e2e-")
	if err != nil {
		return nil, err
	}
	// The name is too long for a socket's address, and has characters that a shell or a URL would misread.
	in := &Instance{Dir: filepath.Join(root, "state #1 of 100%? "+strings.Repeat("x", 80)), Flags: flags}
	var tokens strings.Builder
	for _, user := range Users {
		fmt.Fprintf(&tokens, "%s,%[2]s,%[2]s,%[2]s-team\n", in.Token(user), user)
	}
	return in, errors.Join(
		os.MkdirAll(filepath.Join(in.Dir, "kcp"), 0o700),
		os.WriteFile(filepath.Join(in.Dir, "kcp", "tokens.csv"), []byte(tokens.String()), 0o600),
	)
}

// Start starts an instance for one test.
func Start(t *testing.T, flags ...string) *Instance {
	t.Helper()
	in, err := New(flags...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, in.Close(t.Failed())) })
	require.NoError(t, in.Up())
	return in
}

// Token returns the kcp token of one of Users.
func (in *Instance) Token(user string) string {
	return "token-of-" + user + "-" + filepath.Base(filepath.Dir(in.Dir))
}

// Slipway returns a command line of slipway for the instance's state folder.
func (in *Instance) Slipway(args ...string) Command {
	return Command{Path: in.binary(), Args: slices.Concat(args, []string{"--state-dir", in.Dir}), netns: in.netns}
}

func (in *Instance) binary() string { return cmp.Or(in.Binary, Bin("slipway")) }

// Up starts the instance, or starts it again. It keeps no spares, unless a flag says so.
func (in *Instance) Up(flags ...string) error {
	portFlags, err := in.reservePortsAtFirstStart()
	if err != nil {
		return err
	}
	args := slices.Concat([]string{"up", "--detach", noSpares}, portFlags, ProviderFlags, in.Flags, flags)
	return in.Slipway(args...).Try(context.Background()).Err()
}

// reservePortsAtFirstStart reserves the ports of a new instance, and returns their flags. The test process holds the
// ports until it exits, so they stay reserved while the instance is down.
func (in *Instance) reservePortsAtFirstStart() (flags []string, err error) {
	if _, err := os.Stat(filepath.Join(in.Dir, "up.json")); err == nil {
		return nil, nil
	}
	for _, flag := range []string{"--port=", "--kcp-port="} {
		port, err := ports.ReserveEphemeral(context.Background())
		if err != nil {
			return nil, err
		}
		flags = append(flags, fmt.Sprint(flag, port))
	}
	return flags, nil
}

// Down stops the instance.
func (in *Instance) Down() error {
	if !in.hasState() {
		return nil
	}
	return in.Slipway("down").Try(context.Background()).Err()
}

// hasState reports whether a process has made the state folder yet.
func (in *Instance) hasState() bool {
	for _, name := range []string{"run", "host.json"} {
		if _, err := os.Stat(filepath.Join(in.Dir, name)); err == nil {
			return true
		}
	}
	return false
}

// Close stops the instance. It removes the folder unless keep is true, in which case it prints the ends of the logs.
func (in *Instance) Close(keep bool) error {
	if err := in.Down(); err != nil {
		return err
	}
	if !keep {
		return os.RemoveAll(filepath.Dir(in.Dir))
	}
	// up.log comes last, so that truncated output still has it. That log says which process exited, and why.
	for _, name := range []string{"provider", "front", "up"} {
		if tail := logTail(filepath.Join(in.Dir, "logs", name+".log")); len(tail) > 0 {
			fmt.Fprintf(os.Stderr, "--- the end of %s.log:\n%s\n", name, tail)
		}
	}
	fmt.Fprintf(os.Stderr, "--- the state and the logs are kept in %s\n", in.Dir)
	return nil
}

// ClusterDir returns the folder of a cluster's data.
func (in *Instance) ClusterDir(id string) string { return filepath.Join(in.Dir, "clusters", id) }
