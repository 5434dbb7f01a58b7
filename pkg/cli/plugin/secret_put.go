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

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/client/uservault"
)

func newSecretPutCommand(flags *configFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "put PATH [KEY=VALUE...]",
		Short: "Write a new version of a secret",
		Long: `Write a new version of a secret. It has only the keys that you give, unless you add --patch.

If any of the input cannot be read, nothing is written.`,
		Example: `  kubectl slipway secret put app/db user=app password=hunter2
  kubectl slipway secret put app/tls --from-file tls.crt --from-file tls.key=server.key
  kubectl slipway secret put app/env --from-env-file .env

  # One value from standard input, byte for byte
  printf %s "$TOKEN" | kubectl slipway secret put app/api token=-

  # All values from standard input, as an env file or a JSON object
  kubectl slipway secret put app/env - < .env`,
		Args: command.Args(1, -1),
	}
	r := newRunner(cmd, flags)
	var options uservault.PutOptions
	f := cmd.Flags()
	files := f.StringArray("from-file", nil,
		"read a value from `[KEY=]FILE`; the key defaults to the file's name, and a folder gives a key per file")
	envFiles := f.StringArray("from-env-file", nil, "read values from a `FILE` of KEY=value lines")
	ifVersion := f.Int("if-version", 0, "write only if this is the current version; 0 means only if there is none")
	f.BoolVar(&options.Patch, "patch", false, "keep the current version's other keys")

	var in *secretInput
	r.complete = func() error {
		path := r.args[0]
		if first, _, _ := strings.Cut(path, "/"); strings.Contains(first, "=") {
			return errors.New("the first argument is the secret's path, and KEY=VALUE comes after it")
		}
		if err := uservault.ValidatePath(path); err != nil {
			return err
		}
		if f.Changed("if-version") {
			options.IfVersion = ifVersion
		}
		in = newSecretInput(cmd.InOrStdin(), cmd.ErrOrStderr())
		if err := in.addAll(r.args[1:], *files, *envFiles); err != nil {
			return fmt.Errorf("%w; nothing was written", err)
		}
		return nil
	}

	return r.runWithVault(func(ctx context.Context, vault *uservault.Client) error {
		path := r.args[0]
		version, err := vault.Put(ctx, path, in.values, options)
		if err != nil {
			return explainPutError(err, path, options)
		}
		for _, key := range slices.Sorted(maps.Keys(in.values)) {
			if uservault.StoredAsBase64(in.values[key]) {
				cmd.PrintErrf("note: %s is stored as base64: "+
					"an ExternalSecret needs decodingStrategy: Base64 for it\n", key)
			}
		}
		fmt.Fprintf(cmd.OutOrStdout(), "secret %s version %d written\n", path, version)
		return nil
	})
}

func explainPutError(err error, path string, options uservault.PutOptions) error {
	if options.Patch && errors.Is(err, uservault.ErrNotFound) {
		return fmt.Errorf("%q has no current version to patch: undelete it if it was deleted, or leave out --patch",
			path)
	}
	// The server has no status code of its own for a failed check-and-set.
	isConflict := uservault.StatusCode(err) == http.StatusBadRequest && strings.Contains(err.Error(), "check-and-set")
	if isConflict && options.IfVersion != nil {
		return fmt.Errorf("%q is not at version %d; nothing was written", path, *options.IfVersion)
	}
	return err
}
