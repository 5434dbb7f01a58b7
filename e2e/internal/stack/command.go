package stack

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Command is a program to run.
type Command struct {
	Path  string
	Args  []string
	Env   []string
	Stdin string

	// netns is the network namespace in which Try runs the command. nil means the machine's own.
	netns *namespace
}

// Result is the outcome of a Command.
type Result struct {
	Stdout, Stderr string
	Code           int

	commandLine string
}

// Err returns nil if the command succeeded.
func (r Result) Err() error {
	return Expect(r.Code == 0, "%s: exit code %d: %s%s", r.commandLine, r.Code, r.Stdout, r.Stderr)
}

// Cmd returns the command without starting it.
func (c Command) Cmd(ctx context.Context) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.Path, c.Args...)
	cmd.Env = append(os.Environ(), c.Env...)
	cmd.Stdin = strings.NewReader(c.Stdin)
	return cmd
}

// Try runs a command that may fail.
func (c Command) Try(ctx context.Context) Result {
	ctx, cancel := context.WithTimeout(ctx, 2*Timeout)
	defer cancel()
	return collect(c.netns, c.Cmd(ctx))
}

// Collect runs cmd, and returns its output and its exit code.
func Collect(cmd *exec.Cmd) Result { return collect(nil, cmd) }

func collect(netns *namespace, cmd *exec.Cmd) Result {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := netns.do(cmd.Run); cmd.ProcessState == nil {
		stderr.WriteString(err.Error())
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode(), strings.Join(cmd.Args, " ")}
}

// Run runs a command that must succeed, and returns its standard output.
func (c Command) Run(t *testing.T) string {
	t.Helper()
	result := c.Try(t.Context())
	require.NoError(t, result.Err())
	return result.Stdout
}

// Fails runs a command that must fail, with each of wanted in its standard error. It returns the standard error.
func (c Command) Fails(t *testing.T, wanted ...string) string {
	t.Helper()
	result := c.Try(t.Context())
	if result.Code == 0 {
		t.Fatalf("%s succeeded: %s", result.commandLine, result.Stdout)
	}
	Contains(t, result.Stderr, wanted...)
	return result.Stderr
}

// Retry repeats the command until it succeeds, with each of wanted in its standard output.
func (c Command) Retry(t *testing.T, wanted ...string) {
	t.Helper()
	Eventually(t, "a command to succeed", func() error {
		result := c.Try(t.Context())
		return cmp.Or(result.Err(), expectSubstrings(result.Stdout, wanted))
	})
}

// RetryUntilStderr repeats the command until each of wanted is in its standard error, whatever its exit code.
func (c Command) RetryUntilStderr(t *testing.T, wanted ...string) {
	t.Helper()
	Eventually(t, fmt.Sprint("the standard error of ", c.Args), func() error {
		return expectSubstrings(c.Try(t.Context()).Stderr, wanted)
	})
}

// WithStdin returns the command with a standard input.
func (c Command) WithStdin(stdin string) Command {
	c.Stdin = stdin
	return c
}

// Slipway returns a command line of slipway.
func Slipway(args ...string) Command { return Command{Path: Bin("slipway"), Args: args} }

// Build compiles a helper program of this module, and returns its path.
func Build(t *testing.T, pkg string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "helper")
	Command{Path: "go", Args: []string{"build", "-o", path, "slipway.dev/slipway/" + pkg}}.Run(t)
	return path
}

// File writes a temporary file, and returns its path.
func File(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
