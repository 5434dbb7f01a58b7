package plugin

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"slipway.dev/slipway/pkg/internal/files/textfile"
)

const passphraseVariable = "SLIPWAY_PASSPHRASE" //nolint:gosec // it is only the variable's name

// passphraseSource gets a passphrase from a file, the environment or the terminal. No flag takes one, because other
// users can see a command line.
type passphraseSource struct {
	cmd  *cobra.Command
	file string
}

func newPassphraseSource(cmd *cobra.Command) *passphraseSource {
	p := &passphraseSource{cmd: cmd}
	cmd.Flags().StringVar(&p.file, "passphrase-file", "",
		"read the passphrase from this `file` (default: $"+passphraseVariable+", or else ask)")
	return p
}

// read returns the passphrase. With confirm, a prompt asks twice.
func (p *passphraseSource) read(confirm bool) (string, error) {
	if p.file != "" {
		text, err := textfile.Read(p.file)
		if err != nil {
			return "", err
		}
		return cleanPassphrase(text, p.file)
	}
	if text := os.Getenv(passphraseVariable); text != "" {
		return cleanPassphrase(text, "$"+passphraseVariable)
	}

	passphrase, err := p.prompt("Passphrase: ")
	if err != nil || !confirm {
		return passphrase, err
	}
	again, err := p.prompt("Passphrase again: ")
	if err == nil && again != passphrase {
		err = errors.New("the two passphrases differ")
	}
	return passphrase, err
}

// cleanPassphrase drops the space around a passphrase, which its user cannot see and would not type again.
func cleanPassphrase(text, source string) (string, error) {
	switch text = textfile.Trim(text); {
	case text == "":
		return "", fmt.Errorf("the passphrase in %s is empty", source)
	case strings.Contains(text, "\n"):
		return "", fmt.Errorf("%s has several lines: it must hold only the passphrase", source)
	}
	return text, nil
}

func (p *passphraseSource) prompt(label string) (string, error) {
	if !isTerminalStream(p.cmd.InOrStdin()) {
		return "", errors.New("there is no terminal to ask for the passphrase: " +
			"give --passphrase-file, or set $" + passphraseVariable)
	}
	fd := int(os.Stdin.Fd())
	before, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	p.cmd.PrintErr(label)
	defer p.cmd.PrintErrln()

	// Ctrl-C only cancels the context, and does not end the read.
	var typed []byte
	done := make(chan error, 1)
	go func() {
		var err error
		typed, err = term.ReadPassword(fd)
		done <- err
	}()
	select {
	case <-p.cmd.Context().Done():
		return "", errors.Join(p.cmd.Context().Err(), term.Restore(fd, before))
	case err := <-done:
		if err != nil {
			return "", fmt.Errorf("read the passphrase: %w", err)
		}
		return cleanPassphrase(string(typed), "the terminal")
	}
}

// isTerminalStream reports whether a command's input or output is a terminal.
func isTerminalStream(stream any) bool {
	file, isFile := stream.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}
