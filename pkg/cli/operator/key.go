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
		Short: "Make an installation key, for several hosts to share; - is standard output",
		Args:  command.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			content, err := agestream.NewKey()
			if err != nil {
				return err
			} else if args[0] == "-" {
				_, err = cmd.OutOrStdout().Write(content)
				return err
			}
			file, err := os.OpenFile(args[0], os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
			if errors.Is(err, os.ErrExist) {
				return fmt.Errorf("%s exists: name a new file", args[0])
			} else if err != nil {
				return err
			}
			_, err = file.Write(content)
			if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
				return errors.Join(err, os.Remove(args[0]))
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Copy %s to each host, for --installation-key-file, and keep a copy on another machine.\n", args[0])
			return nil
		},
	}
}
