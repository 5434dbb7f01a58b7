package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/exportfile"
	"slipway.dev/slipway/pkg/internal/kube"
)

// standardStream is the FILE that means standard input or output.
const standardStream = "-"

type exportOptions struct {
	*runner
	passphrase     *passphraseSource
	recipientTexts []string
	recipientFiles []string
	overwrite      bool

	// recipients is set by prepare.
	recipients []exportfile.Recipient
}

func newSnapshotExportCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export SOURCE FILE",
		Short: "Save a Snapshot or a cluster in an encrypted file",
		Long: `Save a Snapshot or a cluster in an encrypted file, which kubectl slipway snapshot import reads in
another workspace or installation. The file has the cluster's objects, including its Secrets, and none
of its keys.

SOURCE names a Snapshot or, if there is none of that name, a Cluster. Write snapshot/NAME or
cluster/NAME to choose. A cluster is exported through a temporary Snapshot. FILE can be - for
standard output.

The file is encrypted with age, under a passphrase unless you give recipients.`,
		Example: `  kubectl slipway snapshot export dev dev.age
  kubectl slipway snapshot export snapshot/prepared prepared.age --recipients-file team.txt`,
		Args: command.Args(2, 2),
	}
	o := &exportOptions{runner: newRunner(cmd, flags), passphrase: newPassphraseSource(cmd)}
	cmd.Flags().StringArrayVar(&o.recipientTexts, "recipient", nil,
		"encrypt to this age public `key`, instead of a passphrase; can be repeated")
	cmd.Flags().StringArrayVar(&o.recipientFiles, "recipients-file", nil,
		"encrypt to the age public keys in this `file`, instead of a passphrase; can be repeated")
	cmd.Flags().BoolVar(&o.overwrite, "overwrite", false, "replace FILE if it exists")
	clustersOrSnapshots := completeNames(flags, kube.Clusters.Resource, kube.Snapshots.Resource)
	completeArgs(cmd, clustersOrSnapshots, cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault))

	o.complete = o.prepare
	return o.runInWorkspace(func(ctx context.Context, w *workspace) error {
		if err := o.export(ctx, w); err != nil {
			return fmt.Errorf("%s was not exported: %w", o.args[0], explainTransferError(ctx, w, err))
		}
		return nil
	})
}

// prepare does what needs the user, before --timeout starts to count.
func (o *exportOptions) prepare() (err error) {
	switch path := o.args[1]; {
	case path == "":
		return errors.New("the file's name is empty")
	case path != standardStream:
		// This comes first, so that nobody types a passphrase in vain.
		err = exportfile.CheckPath(path, o.overwrite)
	case isTerminalStream(o.cmd.OutOrStdout()):
		err = errors.New("not writing an encrypted file to a terminal: name a file, or use a pipe")
	}
	if err == nil {
		o.recipients, err = o.readRecipients()
	}
	return err
}

func (o *exportOptions) readRecipients() (all []exportfile.Recipient, _ error) {
	for _, text := range o.recipientTexts {
		recipients, err := exportfile.ParseRecipients(text, "--recipient")
		if err != nil {
			return nil, err
		}
		all = append(all, recipients...)
	}
	for _, path := range o.recipientFiles {
		recipients, err := exportfile.ReadRecipients(path)
		if err != nil {
			return nil, err
		}
		all = append(all, recipients...)
	}
	switch {
	case len(all) > 0 && o.passphrase.file != "":
		return nil, errors.New("a file has either a passphrase or recipients: give only one of them")
	case len(all) > 0:
		return all, nil
	}

	passphrase, err := o.passphrase.read(true)
	if err != nil {
		return nil, err
	}
	recipient, err := exportfile.Passphrase(passphrase)
	return []exportfile.Recipient{recipient}, err
}

func (o *exportOptions) export(ctx context.Context, w *workspace) error {
	stderr := o.cmd.ErrOrStderr()
	snapshot, cluster, err := findSource(ctx, w, o.args[0], stderr)
	if err != nil {
		return err
	}
	if cluster != nil {
		if snapshot, err = w.Snapshots.TakeForExport(ctx, cluster); err != nil {
			return err
		}
		defer w.Snapshots.Abandon(ctx, snapshot)
		if _, err := w.Snapshots.WaitForReady(ctx, snapshot, stderr); err != nil {
			return err
		}
	}

	encrypt := func(out io.Writer) error {
		return exportfile.Encrypt(out, o.recipients, func(content io.Writer) error {
			return w.Snapshots.Export(ctx, snapshot, content)
		})
	}
	path := o.args[1]
	if path == standardStream {
		return encrypt(o.cmd.OutOrStdout())
	}
	size, err := exportfile.Save(path, o.overwrite, encrypt)
	if err == nil {
		fmt.Fprintf(o.cmd.OutOrStdout(), "%s exported to %s (%s)\n", o.args[0], path, humanize.Bytes(size))
	}
	return err
}

// explainTransferError adds the fix to the errors that an export and an import have in common. They do not check the
// workspace beforehand, because that takes rights on Clusters, which they do not need.
func explainTransferError(ctx context.Context, w *workspace, err error) error {
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return errors.New("it has taken too long: give a longer --timeout")
	case apierrors.IsNotFound(err), apierrors.IsUnauthorized(err):
		return cmp.Or(w.CheckBound(ctx, ""), err)
	}
	return err
}
