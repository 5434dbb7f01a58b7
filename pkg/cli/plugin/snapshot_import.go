package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/exportfile"
	"slipway.dev/slipway/pkg/internal/client/userclient"
)

type importOptions struct {
	*runner
	passphrase    *passphraseSource
	identityFiles []string

	// These are set by open. file is nil for standard input.
	file    *os.File
	content io.Reader
}

func newSnapshotImportCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import FILE [NAME]",
		Short: "Create a Snapshot from an exported file",
		Long: `Create a Snapshot from a file of kubectl slipway snapshot export. To get a cluster, clone that
Snapshot. FILE can be - for standard input. Without NAME, the Snapshot gets a random one.

A clone runs whatever the file holds, so import only a file whose source you trust. If the import
fails, nothing of it is kept.`,
		Example: "  kubectl slipway snapshot import dev.age moved\n  kubectl slipway clone moved dev",
		Args:    command.Args(1, 2),
	}
	o := &importOptions{runner: newRunner(cmd, flags).withOutput("imported"), passphrase: newPassphraseSource(cmd)}
	cmd.Flags().StringArrayVar(&o.identityFiles, "identity-file", nil,
		"decrypt with the age secret keys in this `file`; can be repeated")
	completeArgs(cmd, cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault), cobra.NoFileCompletions)

	o.complete = func() error {
		if err := o.open(); err != nil {
			o.file.Close()
			return fmt.Errorf("%s was not imported: %w", o.fileName(), err)
		}
		return nil
	}
	return o.runInWorkspace(func(ctx context.Context, w *workspace) error {
		defer o.file.Close()
		return o.printResult(o.importFile(ctx, w))
	})
}

func (o *importOptions) fileName() string {
	if o.args[0] == standardStream {
		return "standard input"
	}
	return o.args[0]
}

// open does what needs the user, before --timeout starts to count and anything is created.
func (o *importOptions) open() (err error) {
	var identities []exportfile.Identity
	for _, path := range o.identityFiles {
		more, err := exportfile.ReadIdentities(path)
		if err != nil {
			return err
		}
		identities = append(identities, more...)
	}

	encrypted := o.cmd.InOrStdin()
	if o.args[0] != standardStream {
		if o.file, err = os.Open(o.args[0]); err != nil {
			return err
		}
		encrypted = o.file
	}
	if isTerminalStream(encrypted) {
		return errors.New("it is a terminal: name a file, or use a pipe")
	}
	o.content, err = exportfile.Decrypt(encrypted, identities, func() (string, error) {
		return o.passphrase.read(false)
	})
	return err
}

func (o *importOptions) importFile(ctx context.Context, w *workspace) (*v1alpha1.Snapshot, error) {
	var name string
	if len(o.args) > 1 {
		name = o.args[1]
	}
	created, inherited, err := w.Snapshots.Import(ctx, name, o.content)
	if err != nil {
		return nil, fmt.Errorf("%s was not imported: %w", o.fileName(), explainTransferError(ctx, w, err))
	}
	warnOfInherited(o.cmd.ErrOrStderr(), inherited)

	stored, err := w.Snapshots.WaitForReady(ctx, created, o.cmd.ErrOrStderr())
	if err != nil && !errors.Is(err, userclient.ErrDeleted) {
		err = fmt.Errorf("%w; it is retried until you run kubectl delete snapshot %s", err, created.Name)
	}
	return stored, err
}

// warnOfInherited warns if a file would let people into a clone who cannot enter a new cluster.
func warnOfInherited(stderr io.Writer, inherited *v1alpha1.Access) {
	if oidc := inherited.APIServer.OIDC; oidc != nil {
		fmt.Fprintf(stderr, "warning: a clone inherits logins from the OIDC issuer %s, "+
			"unless you give --inherit-access=false\n", escapeLine(oidc.IssuerURL))
	}
}
