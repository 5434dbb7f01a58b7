package operator

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/components"
)

func componentsCommand() *cobra.Command {
	return command.Group(&cobra.Command{
		Use:   "components build|path|bundle",
		Short: "Find or build the upstream programs that Slipway runs",
		Long: `Find or build the upstream programs that Slipway runs: kcp, k3s, external-secrets, helm and vault,
and for local nodes containerd-shim-runc-v2 and pause.

Slipway uses the first of these that exists:

  1. the binary that $SLIPWAY_KCP, $SLIPWAY_K3S, $SLIPWAY_EXTERNAL_SECRETS, $SLIPWAY_HELM or $SLIPWAY_VAULT names
  2. the binary that was installed with slipway
  3. for k3s, external-secrets and vault, a binary on PATH; OpenBao's bao counts as vault
  4. a build from pinned Go modules, made once in the user's cache folder

Vault is not built: micromamba, mamba or conda installs it from conda-forge.`,
	}, &cobra.Command{
		Use:       "build [NAME...]",
		Short:     "Build the named components, or all of them, if they are missing",
		ValidArgs: components.Names(),
		RunE:      runComponentsBuild,
	}, &cobra.Command{
		Use:       "path NAME",
		Short:     "Print a component's path, after building it if it is missing",
		Args:      command.Args(1, 1),
		ValidArgs: components.Names(),
		RunE:      runComponentsPath,
	}, &cobra.Command{
		Use:   "bundle PREFIX",
		Short: "Copy the pinned components, except vault, to where PREFIX/bin/slipway finds them",
		Args:  command.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == "" {
				return errors.New("the prefix is empty: name a folder, such as /usr/local")
			}
			return components.Bundle(cmd.Context(), args[0], cmd.ErrOrStderr())
		},
	})
}

func runComponentsBuild(cmd *cobra.Command, names []string) error {
	// All names are checked before the first build, which takes minutes.
	var wanted []components.Component
	for _, name := range names {
		c, err := components.Named(name)
		if err != nil {
			return err
		}
		wanted = append(wanted, c)
	}
	if len(names) == 0 {
		wanted = components.All
	}

	for _, c := range wanted {
		path, err := c.Resolve(cmd.Context(), "", cmd.ErrOrStderr())
		if len(names) == 0 && errors.Is(err, components.ErrNoInstaller) { // clusters work without a vault
			cmd.PrintErrln("warning:", err)
			continue
		}
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "%s: %s\n", c.Name, path)
	}
	return nil
}

func runComponentsPath(cmd *cobra.Command, names []string) error {
	c, err := components.Named(names[0])
	if err != nil {
		return err
	}
	path, err := c.Resolve(cmd.Context(), "", cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	fmt.Fprintln(cmd.OutOrStdout(), path)
	return nil
}
