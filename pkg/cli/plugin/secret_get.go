package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/uservault"
	"slipway.dev/slipway/pkg/internal/files/envfile"
)

// secretOutput is what secret get prints with -o. Other programs rely on its JSON.
type secretOutput struct {
	Path string `json:"path"`
	uservault.Version
	Data map[string]string `json:"data"`
	// BinaryData holds the values that are not UTF-8.
	BinaryData map[string][]byte `json:"binaryData,omitempty"`
}

func newSecretGetCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "get PATH [KEY]",
		Short:   "Print a secret as KEY=value lines, or one value byte for byte",
		Example: "  kubectl slipway secret get app/db\n  kubectl slipway secret get app/tls tls.crt > tls.crt",
		Args:    command.Args(1, 2),
	}
	r, format := newRunner(cmd, flags), newDataFormat(cmd)
	version := cmd.Flags().Int("version", 0, "print this version instead of the current one")

	r.complete = func() error {
		if *version < 0 {
			return invalidVersionError(*version)
		}
		return uservault.ValidatePath(r.args[0])
	}
	return r.runWithVault(func(ctx context.Context, vault *uservault.Client) error {
		path := r.args[0]
		secret, err := getReadableSecret(ctx, vault, path, *version)
		if err != nil {
			return err
		}

		if len(r.args) == 2 {
			key := r.args[1]
			value, found := secret.Values[key]
			if !found {
				return fmt.Errorf("%q has no key %q: it has %q", path, key, slices.Sorted(maps.Keys(secret.Values)))
			}
			if *format == "" {
				return printValue(cmd.OutOrStdout(), value)
			}
			secret.Values = map[string][]byte{key: value}
		}
		if *format == "" {
			printEnvFile(cmd, path, secret.Values)
			return nil
		}
		return format.print(cmd.OutOrStdout(), newSecretOutput(path, secret))
	})
}

func getReadableSecret(
	ctx context.Context, vault *uservault.Client, path string, version int,
) (*uservault.Secret, error) {
	secret, err := vault.Get(ctx, path, version)
	switch {
	case errors.Is(err, uservault.ErrNotFound) && version > 0:
		return nil, versionNotFoundError(path, version)
	case errors.Is(err, uservault.ErrNotFound):
		return nil, secretNotFoundError(path)
	case err == nil && secret.State != uservault.Readable:
		return nil, unreadableVersionError(path, secret.Version)
	}
	return secret, err
}

func newSecretOutput(path string, secret *uservault.Secret) secretOutput {
	out := secretOutput{path, secret.Version, map[string]string{}, map[string][]byte{}}
	for key, value := range secret.Values {
		if utf8.Valid(value) {
			out.Data[key] = string(value)
		} else {
			out.BinaryData[key] = value
		}
	}
	return out
}

// printValue writes a value byte for byte. Only on a terminal does it add a missing line break.
func printValue(out io.Writer, value []byte) error {
	f, isFile := out.(*os.File)
	if isFile && term.IsTerminal(int(f.Fd())) && !strings.HasSuffix(string(value), "\n") {
		value = append(value, '\n')
	}
	_, err := out.Write(value)
	return err
}

func printEnvFile(cmd *cobra.Command, path string, values map[string][]byte) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if line, ok := envfile.Format(key, string(values[key])); ok {
			fmt.Fprintln(cmd.OutOrStdout(), line)
		} else {
			cmd.PrintErrf("warning: %q is left out, as an env file cannot hold it: give -o json, or the key after %s\n",
				key, command.Quote(path))
		}
	}
}
