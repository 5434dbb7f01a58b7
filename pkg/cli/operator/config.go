package operator

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway.dev/slipway/pkg/cli/internal/settings"
	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/storage/filestore"
)

const configFlag = "config"

var (
	// oneOffFlags say what a single run is to do, so a settings file may not hold them.
	oneOffFlags = []string{"detach", "replace", unsetFlag}
	// pathFlags are the flags that take a path, although their names do not end in -file or -dir.
	pathFlags = []string{
		"catalog", "cgroup", "external-secrets-crds", "k3s-manifests", "kubeconfig", "manifests", "node-classes",
	}
)

// addConfigFlag gives --config to cmd and its descendants, if they work on a state folder. The commands that work on
// kcp do not get the flag, because their --kubeconfig is not the provider's.
func addConfigFlag(cmd *cobra.Command) {
	if cmd.Flags().Lookup(stateDirFlag) != nil && !cmd.Hidden {
		cmd.Flags().String(configFlag, "",
			"a YAML `file` of settings, whose keys are flag names; flags on the command line override it")
	}
	for _, child := range cmd.Commands() {
		addConfigFlag(child)
	}
}

// applyConfigFile applies the file of --config to the flags that are not on the command line.
func applyConfigFile(flags *pflag.FlagSet) error {
	file, err := loadConfigFile(flags)
	if err != nil {
		return err
	}
	return file.Apply(flags)
}

// loadConfigFile reads and validates the file of --config. Without that flag, it returns no settings.
func loadConfigFile(flags *pflag.FlagSet) (settings.File, error) {
	if !flags.Changed(configFlag) {
		return nil, nil
	}
	path := flags.Lookup(configFlag).Value.String()
	if path == "" {
		return nil, errors.New("--config is empty: name a YAML file of settings")
	}
	return settingsSchema().Load(path)
}

// settingsSchema allows a key for each flag of provider, front and up.
func settingsSchema() settings.Schema {
	keys := pflag.NewFlagSet("settings", pflag.ContinueOnError)
	for _, cmd := range []*cobra.Command{providerCommand(), frontCommand(), upCommand()} {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if !f.Hidden && !slices.Contains(oneOffFlags, f.Name) && keys.Lookup(f.Name) == nil {
				keys.AddFlag(f)
			}
		})
	}
	return settings.Schema{Keys: keys, OneOff: oneOffFlags, IsPath: isPath}
}

// isPath reports whether the value of a flag is a path.
func isPath(flag, value string) bool {
	switch {
	case slices.Contains(components.Names(), flag):
		return strings.Contains(value, "/") // a bare name is looked up on PATH
	case flag == "snapshot-store":
		return !filestore.IsURL(value)
	}
	return strings.HasSuffix(flag, "-file") || strings.HasSuffix(flag, "-dir") || slices.Contains(pathFlags, flag)
}
