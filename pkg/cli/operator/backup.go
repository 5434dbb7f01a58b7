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

func describeBackup(s *backup.Summary) string {
	text := fmt.Sprintf("clusters: %d, vaults: %d", s.Clusters, s.Vaults)
	if s.KCP {
		text += ", and kcp"
	}
	if len(s.Lacks) > 0 {
		text += " (not all of them whole)"
	}
	return text
}

func backupCommand() *cobra.Command {
	var stateDir string
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy a whole installation, while it runs, into one encrypted file",
		Long: `Copy a whole installation, while it runs, into one encrypted file. - is standard output.

Only the key of the snapshots opens it, and that is not in it. If some data cannot be read, the rest is
written all the same, and the exit code is 1.`,
		Args: command.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir, err := usedDir(stateDir)
			if err != nil {
				return err
			} else if args[0] == "" {
				return errors.New("the file's name is empty")
			}
			settings, err := dir.Snapshots().Settings()
			if err != nil {
				return err
			}
			key, err := agestream.ReadKey(dir.Snapshots().KeyFile(settings))
			if err != nil {
				return err
			}
			var summary *backup.Summary
			if err := saveBackup(args[0], dir, func(w io.Writer) (err error) {
				summary, err = backup.Write(cmd.Context(), w, dir, key)
				return err
			}); err != nil {
				return err
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "Backed up %s. Only %s opens it: keep a copy of that on another machine.\n", describeBackup(summary), dir.Snapshots().KeyFile(settings))
			if len(summary.Lacks) > 0 {
				return fmt.Errorf("the backup lacks %w", errors.Join(summary.Lacks...))
			}
			return nil
		},
	}
	stateDirFlag(cmd.Flags(), &stateDir)
	return cmd
}

// saveBackup replaces no file: the last backup may be the better one.
func saveBackup(path string, dir state.Dir, write func(io.Writer) error) error {
	if path == "-" && term.IsTerminal(int(os.Stdout.Fd())) {
		return errors.New("standard output is a terminal: name a file, or redirect it")
	} else if path == "-" {
		return write(os.Stdout)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	} else if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%s exists: name a new file", path)
	} else if strings.HasPrefix(path, string(dir)+"/") {
		return fmt.Errorf("%s would be lost with the state folder: name a file outside it", path)
	} else if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return err
	}
	return filestore.Folder(filepath.Dir(path)).Write(filepath.Base(path), write)
}

func restoreCommand() *cobra.Command {
	var (
		stateDir string
		options  backup.RestoreOptions
	)
	cmd := &cobra.Command{
		Use:   "restore FILE --installation-key-file KEY",
		Short: "Make a state folder from a backup",
		Long: `Make a state folder, which has to be missing or empty, from a backup. - is standard input.

Credentials and JoinTokens may have been revoked after the backup, so each works again only once kcp has confirmed it.
Under slipway up, kcp is restored too and cannot tell, so they all expire.`,
		Args: command.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir, err := state.At(stateDir)
			if err != nil {
				return err
			} else if options.KeyFile == "" {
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
			summary, err := backup.Restore(cmd.Context(), source, dir, options)
			if errors.Is(err, agestream.ErrDamaged) {
				return fmt.Errorf("restore %s: %w, or no backup at all", args[0], err)
			} else if err != nil {
				return fmt.Errorf("restore %s: %w", args[0], err)
			}
			for _, lacking := range summary.Lacks {
				fmt.Fprintln(cmd.ErrOrStderr(), "warning: the backup lacks", lacking)
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Restored %s, as of %s, into %s.\n", describeBackup(summary), summary.Taken.Format(time.RFC3339), dir)
			printNextSteps(cmd.OutOrStdout(), summary.KCP, options.KeepCredentials)
			return nil
		},
	}
	stateDirFlag(cmd.Flags(), &stateDir)
	keyFileFlags(cmd.Flags(), &options.KeyFile, "the key that the backup was made with")
	cmd.Flags().BoolVar(&options.KeepCredentials, "keep-credentials", false, "let the backup's Credentials and JoinTokens work, also those that were revoked after it")
	return cmd
}

func printNextSteps(out io.Writer, hasKCP, keptCredentials bool) {
	if hasKCP {
		fmt.Fprintln(out, "Start slipway up there, and check the settings that it prints. kcp's users and roles are those of the backup.")
	} else {
		fmt.Fprintln(out, "Start the provider and the front there, with the same flags as before.")
	}
	switch {
	case keptCredentials:
		fmt.Fprintln(out, "The backup's Credentials and JoinTokens are kept: delete again those that were revoked after it.")
	case hasKCP:
		fmt.Fprintln(out, "The backup's Credentials and JoinTokens have expired, as some may have been revoked after it: create new ones.")
	default:
		fmt.Fprintln(out, "The backup's Credentials and JoinTokens work again once the provider has found them in kcp.")
	}
	fmt.Fprint(out, `Each Cluster's own kubeconfig is valid as of the backup. To revoke it and get a new one, run in its workspace:

  kubectl delete secret NAME-kubeconfig   # or the Secret that its spec.kubeconfigSecretRef names
  kubectl slipway kubeconfig NAME
`)
}
