package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/uservault"
)

func newSecretListCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list [FOLDER]",
		Aliases: []string{"ls"},
		Short:   "List secrets and folders; a folder's path ends in /",
		Args:    command.Args(0, 1),
	}
	r, format := newRunner(cmd, flags), newDataFormat(cmd)
	var options uservault.ListOptions
	cmd.Flags().BoolVarP(&options.Recursive, "recursive", "R", false, "list the secrets in all subfolders too")
	cmd.Flags().BoolVar(&options.Deleted, "deleted", false,
		"list only the secrets whose current version is deleted or destroyed")

	var folder string
	r.complete = func() error {
		path := strings.TrimSuffix(strings.Join(r.args, ""), "/")
		if path == "" {
			return nil
		}
		folder = path + "/"
		return uservault.ValidatePath(path)
	}
	return r.runWithVault(func(ctx context.Context, vault *uservault.Client) error {
		paths, err := vault.List(ctx, folder, options)
		switch {
		case err != nil:
			return err
		case *format != "":
			return format.print(cmd.OutOrStdout(), append([]string{}, paths...)) // [] and not null
		case len(paths) == 0:
			cmd.PrintErrf("No secrets found in %s.\n", cmp.Or(folder, "this workspace's Vault"))
		}
		for _, path := range paths {
			fmt.Fprintln(cmd.OutOrStdout(), path)
		}
		return nil
	})
}

func newSecretVersionsCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "versions PATH", Short: "List the versions of a secret", Args: command.Args(1, 1)}
	r, format := newRunner(cmd, flags), newDataFormat(cmd)

	r.complete = func() error { return uservault.ValidatePath(r.args[0]) }
	return r.runWithVault(func(ctx context.Context, vault *uservault.Client) error {
		versions, err := vault.Versions(ctx, r.args[0])
		switch {
		case errors.Is(err, uservault.ErrNotFound):
			return secretNotFoundError(r.args[0])
		case err != nil:
			return err
		case *format != "":
			return format.print(cmd.OutOrStdout(), versions)
		}

		table := command.NewTable(cmd.OutOrStdout())
		fmt.Fprintln(table, "VERSION\tCREATED\tSTATE")
		for _, v := range versions {
			fmt.Fprintf(table, "%d\t%s\t%s\n",
				v.Number, v.Created.Format(time.RFC3339), cmp.Or(v.State, "readable"))
		}
		return table.Flush()
	})
}
