package stack

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// Patience bounds every wait. It is long, as the tests share two cores with several clusters.
const Patience = 3 * time.Minute

// Must ends the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Contains fails the test unless text holds each of wanted.
func Contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}

// Eventually waits until check returns nil. It is for what no watch can show. It asks less often as the wait
// grows: most checks start a program, and would take the processor from what they wait for.
func Eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	poll(t, what, check, func(waited time.Duration) time.Duration { return min(100*time.Millisecond+waited/4, 2*time.Second) })
}

// Promptly is Eventually for a wait that is timed, to which the pauses must add little. It asks as often as a
// keeper does, so that it loads k3s no more.
func Promptly(t *testing.T, what string, check func() error) {
	t.Helper()
	poll(t, what, check, func(time.Duration) time.Duration { return 50 * time.Millisecond })
}

func poll(t *testing.T, what string, check func() error, pause func(waited time.Duration) time.Duration) {
	t.Helper()
	for began := time.Now(); ; {
		err := check()
		if err == nil {
			return
		} else if time.Since(began) > Patience {
			t.Fatalf("waited in vain for %s: %v", what, err)
		}
		<-time.After(pause(time.Since(began)))
	}
}

// Holds turns a condition into an error for Eventually.
func Holds(condition bool, format string, args ...any) error {
	if condition {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Command is a program to run.
type Command struct {
	Path  string
	Args  []string
	Env   []string
	Stdin string

	space *namespace // where Try runs it, if not on the machine's own network
}

// Result is how it went.
type Result struct {
	Stdout, Stderr string
	Code           int
	line           string
}

// Err is nil if the command succeeded.
func (r Result) Err() error {
	return Holds(r.Code == 0, "%s: exit code %d: %s%s", r.line, r.Code, r.Stdout, r.Stderr)
}

// Cmd returns the command, not started.
func (c Command) Cmd(ctx context.Context) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.Path, c.Args...)
	cmd.Env = append(os.Environ(), c.Env...)
	cmd.Stdin = strings.NewReader(c.Stdin)
	return cmd
}

// Try runs the command.
func (c Command) Try(ctx context.Context) Result {
	ctx, cancel := context.WithTimeout(ctx, 2*Patience)
	defer cancel()
	return collect(c.space, c.Cmd(ctx))
}

// Collect runs cmd.
func Collect(cmd *exec.Cmd) Result { return collect(nil, cmd) }

func collect(space *namespace, cmd *exec.Cmd) Result {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := space.do(cmd.Run); cmd.ProcessState == nil {
		stderr.WriteString(err.Error())
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode(), strings.Join(cmd.Args, " ")}
}

// Run runs a command that has to succeed, and returns its output.
func (c Command) Run(t *testing.T) string {
	t.Helper()
	result := c.Try(t.Context())
	Must(t, result.Err())
	return result.Stdout
}

// Fails runs a command that has to fail, with each of wanted in its complaint, which it returns.
func (c Command) Fails(t *testing.T, wanted ...string) string {
	t.Helper()
	result := c.Try(t.Context())
	if result.Code == 0 {
		t.Fatalf("%s succeeded: %s", result.line, result.Stdout)
	}
	Contains(t, result.Stderr, wanted...)
	return result.Stderr
}

// With returns the command with a standard input.
func (c Command) With(stdin string) Command {
	c.Stdin = stdin
	return c
}

// Slipway returns a command of slipway.
func Slipway(args ...string) Command { return Command{Path: Bin("slipway"), Args: args} }

// Build compiles a helper program of this module.
func Build(t *testing.T, pkg string) string {
	t.Helper()
	path := t.TempDir() + "/helper"
	Command{Path: "go", Args: []string{"build", "-o", path, "slipway.dev/slipway/" + pkg}}.Run(t)
	return path
}
