package operator

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/internal/components"
)

func componentsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "components build|path|bundle",
		Short: "Find or build the upstream programs",
		Long: `Find or build the upstream programs: kcp, k3s, external-secrets and vault, and for local nodes
containerd-shim-runc-v2 and pause.

The binary that $SLIPWAY_KCP, $SLIPWAY_K3S, $SLIPWAY_EXTERNAL_SECRETS or $SLIPWAY_VAULT names wins,
then the one that was installed with slipway, then, except for kcp, one on PATH. Otherwise it is
built from pinned Go modules, once, into the user's cache folder.

For vault, OpenBao's bao on PATH does as well. With neither there, Vault is installed from
conda-forge, by micromamba, mamba or conda.`,
		Args: command.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(&cobra.Command{
		Use:       "build [NAME...]",
		Short:     "Build the components that are missing, or the named ones if they are",
		ValidArgs: componentNames(),
		RunE: func(cmd *cobra.Command, names []string) error {
			wanted := components.All
			if len(names) > 0 {
				wanted = make([]components.Component, len(names))
			}
			for i, name := range names {
				var err error
				if wanted[i], err = components.Named(name); err != nil {
					return err
				}
			}
			for _, c := range wanted {
				path, err := c.Resolve(cmd.Context(), "", cmd.ErrOrStderr())
				if len(names) == 0 && errors.Is(err, components.ErrNoInstaller) { // clusters work without it
					fmt.Fprintln(cmd.ErrOrStderr(), "warning:", err)
					continue
				} else if err != nil {
					return err
				}
				fmt.Fprintf(cmd.OutOrStdout(), "%s: %s\n", c.Name, path)
			}
			return nil
		},
	}, &cobra.Command{
		Use:       "path NAME",
		Short:     "Print a component's path, after building it if it is missing",
		Args:      command.Args(1, 1),
		ValidArgs: componentNames(),
		RunE: func(cmd *cobra.Command, names []string) error {
			c, err := components.Named(names[0])
			if err != nil {
				return err
			}
			path, err := c.Resolve(cmd.Context(), "", cmd.ErrOrStderr())
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), path)
			}
			return err
		},
	}, &cobra.Command{
		Use:   "bundle PREFIX",
		Short: "Copy the pinned components, but for vault, to where PREFIX/bin/slipway finds them",
		Args:  command.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == "" {
				return errors.New("the prefix is empty: name a folder, such as /usr/local")
			}
			return components.Bundle(cmd.Context(), args[0], cmd.ErrOrStderr())
		},
	})
	return cmd
}

func componentNames() (names []string) {
	for _, c := range components.All {
		names = append(names, c.Name)
	}
	return names
}
