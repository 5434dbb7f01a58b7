package plugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/uservault"
)

func putCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var (
		files, envFiles []string
		how             uservault.Write
		ifVersion       int
	)
	cmd := &cobra.Command{
		Use:   "put PATH [KEY=VALUE...]",
		Short: "Write a new version of a secret",
		Long:  "Write a new version of a secret, with just the keys that are given.\n\nIf any of the input cannot be read, nothing is written.",
		Example: `  kubectl slipway secret put app/db user=app password=hunter2
  kubectl slipway secret put app/tls --from-file tls.crt --from-file tls.key=server.key
  kubectl slipway secret put app/env --from-env-file .env

  # One value from standard input, byte for byte
  printf %s "$TOKEN" | kubectl slipway secret put app/api token=-

  # All from standard input, as an env file or a JSON object
  kubectl slipway secret put app/env - < .env`,
		Args: command.Args(1, -1),
	}
	withVault := newVaultUser(cmd, flags)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path := args[0]
		if first, _, _ := strings.Cut(path, "/"); strings.Contains(first, "=") {
			return errors.New("the first argument is the secret's path, and KEY=VALUE comes after it")
		}
		if err := uservault.CheckPath(path); err != nil {
			return err
		}
		if cmd.Flags().Changed("if-version") {
			how.IfVersion = &ifVersion
		}
		in := &input{stdin: cmd.InOrStdin(), notes: cmd.ErrOrStderr(), values: map[string][]byte{}, origins: map[string]string{}}
		if err := in.gather(args[1:], files, envFiles); err != nil {
			return fmt.Errorf("%w; nothing was written", err)
		}
		return withVault(func(ctx context.Context, vault *uservault.Client) error {
			version, err := vault.Put(ctx, path, in.values, how)
			switch {
			case errors.Is(err, uservault.ErrNotFound) && how.Patch:
				return fmt.Errorf("%q has no current version to patch: undelete it if it was deleted, or else leave out --patch", path)
			case refusedWith(err, http.StatusBadRequest) && how.IfVersion != nil && strings.Contains(err.Error(), "check-and-set"):
				return fmt.Errorf("%q is not at version %d; nothing was written", path, ifVersion)
			case err != nil:
				return err
			}
			for _, key := range slices.Sorted(maps.Keys(in.values)) {
				if uservault.Encoded(in.values[key]) {
					fmt.Fprintf(cmd.ErrOrStderr(), "note: %s is stored as base64: an ExternalSecret needs decodingStrategy: Base64 for it\n", key)
				}
			}
			fmt.Fprintf(cmd.OutOrStdout(), "secret %s version %d written\n", path, version)
			return nil
		})
	}
	f := cmd.Flags()
	f.StringArrayVar(&files, "from-file", nil, "a value from `[KEY=]FILE`, under the file's name by default, or one from each file of a folder")
	f.StringArrayVar(&envFiles, "from-env-file", nil, "values from a `FILE` of KEY=value lines")
	f.BoolVar(&how.Patch, "patch", false, "keep the current version's other keys")
	f.IntVar(&ifVersion, "if-version", 0, "write only if this is the current version; 0 is only if there is none")
	return cmd
}
