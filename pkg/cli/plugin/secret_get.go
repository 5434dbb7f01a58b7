package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/uservault"
	"slipway.dev/slipway/pkg/internal/files/envfile"
)

// shownSecret is the output of "secret get -o json", and so a promise to other programs.
type shownSecret struct {
	Path string `json:"path"`
	uservault.Version
	Data map[string]string `json:"data"`
	// BinaryData holds the values that are not UTF-8.
	BinaryData map[string][]byte `json:"binaryData,omitempty"`
}

func getCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var version int
	cmd := &cobra.Command{Use: "get PATH [KEY]", Short: "Print a secret as an env file, or one value byte for byte", Args: command.Args(1, 2)}
	withVault, format := newVaultUser(cmd, flags), formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path := args[0]
		if err := uservault.CheckPath(path); err != nil {
			return err
		}
		if version < 0 {
			return fmt.Errorf("--version %d is not a version: they count from 1", version)
		}
		return withVault(func(ctx context.Context, vault *uservault.Client) error {
			secret, err := vault.Get(ctx, path, version)
			switch {
			case errors.Is(err, uservault.ErrNotFound) && version > 0:
				return fmt.Errorf("%q has no version %d: see kubectl slipway secret versions", path, version)
			case errors.Is(err, uservault.ErrNotFound):
				return noSuchSecret(path)
			case err != nil:
				return err
			case secret.State != uservault.Readable:
				return unreadable(path, secret.Version)
			}
			if len(args) == 2 {
				value, found := secret.Values[args[1]]
				if !found {
					return fmt.Errorf("%q has no key %q: it has %q", path, args[1], slices.Sorted(maps.Keys(secret.Values)))
				}
				secret.Values = map[string][]byte{args[1]: value}
				if *format == "" {
					return printValue(cmd.OutOrStdout(), value)
				}
			}
			if *format == "" {
				printEnv(cmd, path, secret.Values)
				return nil
			}
			return format.print(cmd.OutOrStdout(), show(path, secret))
		})
	}
	cmd.Flags().IntVar(&version, "version", 0, "an earlier version")
	return cmd
}

func show(path string, secret *uservault.Secret) shownSecret {
	shown := shownSecret{path, secret.Version, map[string]string{}, map[string][]byte{}}
	for key, value := range secret.Values {
		if utf8.Valid(value) {
			shown.Data[key] = string(value)
		} else {
			shown.BinaryData[key] = value
		}
	}
	return shown
}

// printValue writes a value byte for byte, and adds a line break only on a terminal.
func printValue(out io.Writer, value []byte) error {
	if f, ok := out.(*os.File); ok && term.IsTerminal(int(f.Fd())) && !strings.HasSuffix(string(value), "\n") {
		value = append(value, '\n')
	}
	_, err := out.Write(value)
	return err
}

func printEnv(cmd *cobra.Command, path string, values map[string][]byte) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if line, ok := envfile.Format(key, string(values[key])); ok {
			fmt.Fprintln(cmd.OutOrStdout(), line)
		} else {
			fmt.Fprintf(cmd.ErrOrStderr(), "warning: %q is left out, as an env file cannot hold it: give -o json, or the key after %s\n", key, command.Quote(path))
		}
	}
}

func listSecretsCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var how uservault.Listing
	cmd := &cobra.Command{Use: "list [FOLDER]", Aliases: []string{"ls"}, Short: "List the paths of secrets, and of folders with a / after them", Args: command.Args(0, 1)}
	withVault, format := newVaultUser(cmd, flags), formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		folder := strings.TrimSuffix(strings.Join(args, ""), "/")
		if folder != "" {
			if err := uservault.CheckPath(folder); err != nil {
				return err
			}
			folder += "/"
		}
		return withVault(func(ctx context.Context, vault *uservault.Client) error {
			paths, err := vault.List(ctx, folder, how)
			switch {
			case err != nil:
				return err
			case *format != "":
				return format.print(cmd.OutOrStdout(), append([]string{}, paths...))
			case len(paths) == 0:
				fmt.Fprintf(cmd.ErrOrStderr(), "No secrets found in %s.\n", cmp.Or(folder, "this workspace's Vault"))
			}
			for _, path := range paths {
				fmt.Fprintln(cmd.OutOrStdout(), path)
			}
			return nil
		})
	}
	cmd.Flags().BoolVarP(&how.Recursive, "recursive", "R", false, "list what is in each folder, in its place")
	cmd.Flags().BoolVar(&how.Deleted, "deleted", false, "list the secrets whose current version is deleted or destroyed, instead of the others")
	return cmd
}

func versionsCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "versions PATH", Short: "List the versions of a secret that are kept", Args: command.Args(1, 1)}
	withVault, format := newVaultUser(cmd, flags), formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := uservault.CheckPath(args[0]); err != nil {
			return err
		}
		return withVault(func(ctx context.Context, vault *uservault.Client) error {
			versions, err := vault.Versions(ctx, args[0])
			switch {
			case errors.Is(err, uservault.ErrNotFound):
				return noSuchSecret(args[0])
			case err != nil:
				return err
			case *format != "":
				return format.print(cmd.OutOrStdout(), versions)
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
			fmt.Fprintln(table, "VERSION\tCREATED\tSTATE")
			for _, v := range versions {
				fmt.Fprintln(table, strconv.Itoa(v.Number)+"\t"+v.Created.Format(time.RFC3339)+"\t"+string(cmp.Or(v.State, "readable")))
			}
			return table.Flush()
		})
	}
	return cmd
}
