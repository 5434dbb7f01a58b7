// Package command holds what the command lines of slipway and kubectl-slipway have in common.
package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/spf13/cobra"
)

// Completer is the program that kubectl runs to complete a command line of the plugin.
const Completer = "kubectl_complete-slipway"

// version is set by the linker.
var version string

// Execute runs root with a context that SIGINT or SIGTERM cancels, and returns the exit code. It prints an error as one
// line on standard error.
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

	exit, choosesCode := errors.AsType[ExitError](err)
	if !choosesCode {
		exit = ExitError{Code: 1, Err: err}
		if ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))) {
			exit.Err = errors.New("interrupted")
		}
	}
	if exit.Err != nil {
		root.PrintErrln("error:", OneLine(exit.Err))
	}
	return exit.Code
}

// ExitError is an error that sets the exit code. If Err is nil, nothing is printed.
type ExitError struct {
	Code int
	Err  error
}

func (e ExitError) Error() string { return fmt.Sprint("exit code ", e.Code) }

// OneLine returns an error's text without line breaks.
func OneLine(err error) string {
	joinLines := strings.NewReplacer(":\n", ": ", "?\n", "? ", "\n\n", "; ", "\n", "; ")
	text := joinLines.Replace(strings.TrimSpace(err.Error()))
	return strings.Join(strings.Fields(text), " ")
}

// Args is like cobra.RangeArgs, but its errors show the command's usage. If most is negative, there is no upper limit.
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

// Group makes cmd a group of subcommands, which prints its help and rejects an unknown subcommand. It returns cmd.
func Group(cmd *cobra.Command, subcommands ...*cobra.Command) *cobra.Command {
	cmd.Args = Args(0, 0)
	cmd.RunE = func(*cobra.Command, []string) error { return cmd.Help() }
	cmd.AddCommand(subcommands...)
	return cmd
}

// NewTable returns a writer that aligns tab-separated columns. The caller has to flush it.
func NewTable(out io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(out, 0, 0, 3, ' ', 0) }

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

// Quote quotes text as one shell word, for a command that is printed for the user to run.
func Quote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
