package operator

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/storage/agestream"
)

func keyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "key FILE",
		Short: "Create an installation key, for several hosts to share",
		Long: `Create an installation key in a new file. Give - for standard output.

The key encrypts snapshots and backups. A single host creates its own. Several hosts have to share one: copy
the file to each of them, and name it in --installation-key-file.`,
		Args: command.Args(1, 1),
		RunE: runKey,
	}
}

func runKey(cmd *cobra.Command, args []string) error {
	key, err := agestream.NewKey()
	if err != nil {
		return err
	}
	path := args[0]
	if path == "-" {
		_, err = cmd.OutOrStdout().Write(key)
		return err
	}

	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%s exists: name a new file", path)
	}
	if err != nil {
		return err
	}
	_, err = file.Write(key)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	fmt.Fprintf(cmd.OutOrStdout(),
		"Copy %s to each host, for --installation-key-file, and keep a copy on another machine.\n", path)
	return nil
}
