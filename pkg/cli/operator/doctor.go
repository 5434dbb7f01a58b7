package operator

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway.dev/slipway/pkg/cli/internal/command"
	"slipway.dev/slipway/pkg/cli/operator/internal/doctor"
	"slipway.dev/slipway/pkg/front"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider"
)

func doctorCommand() *cobra.Command {
	d := &doctor.Doctor{}
	run := func(cmd *cobra.Command, dir state.Dir, _ []string) error {
		d.Dir = dir
		d.Out = cmd.OutOrStdout()
		d.SettingsFile = cmd.Flag(configFlag).Value.String()
		d.LoadSettings = daemonConfigLoader(cmd.Flags())
		return d.Run(cmd.Context())
	}
	cmd := withStateDir(state.At, run, &cobra.Command{
		Use:   "doctor",
		Short: "Check this host, and say how to fix each problem",
		Long: `Check this host, and say how to fix each problem.

It checks the sandbox, the upstream programs, the state folder, the running processes and every cluster.
With --config, it also checks the file's values. The exit code is 1 if any line says FAIL.`,
		Args: command.Args(0, 0),
	})
	flags := cmd.Flags()
	addComponentFlag(flags, components.KCP, &d.KCP)
	addComponentFlag(flags, components.K3s, &d.Catalog.K3s)
	addComponentFlag(flags, components.ESO, &d.ESO)
	addVaultFlags(flags, &d.Vault, &d.VaultKeyFile)
	addCgroupFlag(flags, &d.Cgroup)
	addCatalogFlag(flags, &d.Catalog.File)
	return cmd
}

// daemonConfigLoader returns a function that reads a settings file as the provider and the front would. The flags that
// are set in overrides take precedence over the file.
func daemonConfigLoader(overrides *pflag.FlagSet) func(path string) (provider.Config, front.Config, error) {
	return func(path string) (provider.Config, front.Config, error) {
		var providerFlags, frontFlags pflag.FlagSet
		loadProviderConfig := addProviderFlags(&providerFlags)
		frontConfig := addFrontFlags(&frontFlags)

		file, err := settingsSchema().Load(path)
		overrides.Visit(func(f *pflag.Flag) {
			if providerFlags.Lookup(f.Name) != nil {
				err = errors.Join(err, providerFlags.Set(f.Name, f.Value.String()))
			}
		})
		err = errors.Join(err, file.Apply(&providerFlags), file.Apply(&frontFlags))
		providerConfig, loadErr := loadProviderConfig()
		return providerConfig, *frontConfig, cmp.Or(err, loadErr)
	}
}
