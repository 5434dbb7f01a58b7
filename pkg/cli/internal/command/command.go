// Package command is what the two programs' command lines have in common.
package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// Completer is the program that kubectl runs to complete a command line of the plugin.
const Completer = "kubectl_complete-slipway"

// version is set by the linker.
var version string

// Execute runs root with a context that a signal ends, and returns the exit code. An error becomes
// one line on standard error.
func Execute(root *cobra.Command) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w: see %s --help", err, cmd.CommandPath())
	})
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if exit, ok := errors.AsType[Exit](err); ok {
		if exit.Err != nil {
			fmt.Fprintln(root.ErrOrStderr(), "error:", OneLine(exit.Err))
		}
		return exit.Code
	}
	if ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))) {
		err = errors.New("interrupted")
	}
	fmt.Fprintln(root.ErrOrStderr(), "error:", OneLine(err))
	return 1
}

// Exit is an error that chooses the exit code. With no Err, nothing is printed.
type Exit struct {
	Code int
	Err  error
}

func (e Exit) Error() string { return fmt.Sprint("exit code ", e.Code) }

// OneLine returns an error's text with no line breaks.
func OneLine(err error) string {
	text := strings.NewReplacer(":\n", ": ", "?\n", "? ", "\n\n", "; ", "\n", "; ").Replace(strings.TrimSpace(err.Error()))
	return strings.Join(strings.Fields(text), " ")
}

// Args accepts between least and most arguments, or any number from least if most is negative.
func Args(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least {
			return fmt.Errorf("an argument is missing: use %s", cmd.UseLine())
		}
		if most >= 0 && len(args) > most {
			return fmt.Errorf("unexpected argument %q: use %s", args[most], cmd.UseLine())
		}
		return nil
	}
}

// Version returns the version command.
func Version() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  Args(0, 0),
		Run: func(cmd *cobra.Command, _ []string) {
			v := version
			if info, ok := debug.ReadBuildInfo(); ok && v == "" {
				v = info.Main.Version
			}
			fmt.Fprintf(cmd.OutOrStdout(), "slipway %s %s %s/%s\n", v, runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// Quote returns text as one word of a shell command that is printed for the user to run.
func Quote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
