package operator

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/archive/backup"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/filestore"
)

func backupCommand() *cobra.Command {
	return withStateDir(providerDir, runBackup, &cobra.Command{
		Use:   "backup FILE",
		Short: "Back up a running installation into one encrypted file",
		Long: `Back up a whole installation, while it runs, into one new encrypted file. Give - for standard output.

To restore it you need the installation key, which is not in the backup: keep a copy of the key on another
machine. If some data cannot be read, the rest is still written, and the exit code is 1.`,
		Args: command.Args(1, 1),
	})
}

func runBackup(cmd *cobra.Command, dir state.Dir, args []string) error {
	if args[0] == "" {
		return errors.New("the file's name is empty")
	}
	keyFile, err := dir.Snapshots().CurrentKeyFile()
	if err != nil {
		return err
	}
	key, err := agestream.ReadKey(keyFile)
	if err != nil {
		return err
	}

	var summary *backup.Summary
	err = writeBackupFile(args[0], dir, func(w io.Writer) (err error) {
		summary, err = backup.Write(cmd.Context(), w, dir, key)
		return err
	})
	if err != nil {
		return err
	}
	cmd.PrintErrf("Backed up %s. Only %s opens it: keep a copy of that on another machine.\n",
		describeBackup(summary), keyFile)
	if len(summary.Missing) > 0 {
		return fmt.Errorf("the backup lacks %w", errors.Join(summary.Missing...))
	}
	return nil
}

// writeBackupFile writes to a new file, or to standard output for "-". It never overwrites a file, because the previous
// backup may be the better one.
func writeBackupFile(path string, dir state.Dir, write func(io.Writer) error) error {
	if path == "-" {
		if term.IsTerminal(int(os.Stdout.Fd())) {
			return errors.New("standard output is a terminal: name a file, or redirect it")
		}
		return write(os.Stdout)
	}

	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%s exists: name a new file", path)
	}
	if strings.HasPrefix(path, string(dir)+"/") {
		return fmt.Errorf("%s would be lost with the state folder: name a file outside it", path)
	}
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return err
	}
	return filestore.Folder(filepath.Dir(path)).Write(filepath.Base(path), write)
}

func describeBackup(s *backup.Summary) string {
	text := fmt.Sprintf("clusters: %d, vaults: %d", s.Clusters, s.Vaults)
	if s.KCP {
		text += ", and kcp"
	}
	if len(s.Missing) > 0 {
		text += " (some of them incomplete)"
	}
	return text
}

type restoreOptions struct{ backup.RestoreOptions }

func restoreCommand() *cobra.Command {
	o := &restoreOptions{}
	cmd := withStateDir(state.At, o.run, &cobra.Command{
		Use:   "restore FILE --installation-key-file KEY",
		Short: "Restore a backup into a new state folder",
		Long: `Restore a backup into a state folder, which has to be missing or empty. Give - for standard input.

Credentials and JoinTokens may have been revoked since the backup, so each works again only once kcp has
confirmed it. Under slipway up, kcp is restored too and cannot confirm them, so they all expire.`,
		Args: command.Args(1, 1),
	})
	addKeyFileFlags(cmd.Flags(), &o.KeyFile, "the file of the key that the backup was made with")
	cmd.Flags().BoolVar(&o.KeepCredentials, "keep-credentials", false,
		"keep the backup's Credentials and JoinTokens valid, even those that were revoked after it")
	return cmd
}

func (o *restoreOptions) run(cmd *cobra.Command, dir state.Dir, args []string) error {
	if o.KeyFile == "" {
		return errors.New("--installation-key-file is missing: give your copy of the installation's snapshot.key")
	}
	source := cmd.InOrStdin()
	if args[0] != "-" {
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		source = file
	}

	summary, err := backup.Restore(cmd.Context(), source, dir, o.RestoreOptions)
	if errors.Is(err, agestream.ErrDamaged) {
		return fmt.Errorf("restore %s: %w, or it is not a backup", args[0], err)
	}
	if err != nil {
		return fmt.Errorf("restore %s: %w", args[0], err)
	}
	for _, lacking := range summary.Missing {
		cmd.PrintErrln("warning: the backup lacks", lacking)
	}

	start := "Start the provider and the front there, with the same flags as before."
	credentials := "work again once the provider has found them in kcp"
	if summary.KCP {
		start = "Start slipway up there, and check the settings that it prints. " +
			"kcp's users and roles are those of the backup."
		credentials = "have expired, as some may have been revoked after it: create new ones"
	}
	if o.KeepCredentials {
		credentials = "are kept: delete again those that were revoked after it"
	}
	fmt.Fprintf(cmd.OutOrStdout(), `Restored %s, as of %s, into %s.
%s
The backup's Credentials and JoinTokens %s.
Each Cluster's own kubeconfig is valid as of the backup. To revoke it and get a new one, run in its workspace:

  kubectl delete secret NAME-kubeconfig   # or the Secret that its spec.kubeconfigSecretRef names
  kubectl slipway kubeconfig NAME
`, describeBackup(summary), summary.Taken.Format(time.RFC3339), dir, start, credentials)
	return nil
}
