package operator

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway.dev/slipway/pkg/cli/internal/settings"
	"slipway.dev/slipway/pkg/internal/storage/filestore"
)

const configFlag = "config"

var (
	// oneOffFlags say what one run is to do, so no file holds them.
	oneOffFlags = []string{"detach", "replace", unsetFlag}
	// pathFlags are those whose names do not end in -file or -dir.
	pathFlags = []string{"catalog", "cgroup", "external-secrets-crds", "k3s-manifests", "kubeconfig", "manifests", "node-classes"}
)

// addConfigFlags gives --config to each command that works on a state folder. Those that work on kcp do
// not get it: their --kubeconfig is not the provider's.
func addConfigFlags(root *cobra.Command) {
	var add func(*cobra.Command)
	add = func(cmd *cobra.Command) {
		if cmd.Flags().Lookup("state-dir") != nil && !cmd.Hidden {
			cmd.Flags().String(configFlag, "", "a YAML `file` of settings, whose keys are the names of flags; the command line wins")
		}
		for _, child := range cmd.Commands() {
			add(child)
		}
	}
	add(root)
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return applyConfigFile(cmd.Flags()) }
}

// applyConfigFile sets the flags that the file of --config has, and that are not set yet.
func applyConfigFile(flags *pflag.FlagSet) error {
	file, err := loadConfigFile(flags)
	if err != nil {
		return err
	}
	return file.Apply(flags)
}

// loadConfigFile returns no settings if there is no --config.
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

func isPath(key, value string) bool {
	switch {
	case slices.Contains(componentNames(), key):
		return strings.Contains(value, "/") // a bare name is looked up on PATH
	case key == "snapshot-store":
		return !filestore.IsURL(value)
	}
	return strings.HasSuffix(key, "-file") || strings.HasSuffix(key, "-dir") || slices.Contains(pathFlags, key)
}
