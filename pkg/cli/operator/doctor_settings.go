package operator

import (
	"context"
	"errors"

	"github.com/spf13/pflag"

	"slipway.dev/slipway/pkg/front"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider"
)

// settings checks a file's values as the provider and the front would at their next start. The flags in given win.
func (d *doctor) settings(ctx context.Context, path string, given *pflag.FlagSet, dir state.Dir) {
	if path == "" {
		return
	}
	config, frontConfig, err := readDaemons(path, given)
	if err == nil {
		config.StateDir, config.Progress = string(dir), d.out
		err = errors.Join(config.Check(ctx), frontConfig.Check())
	}
	if d.check("settings", "the values in "+path+" are valid", err) && config.KCP == nil {
		d.say("note", "settings", "they name no kubeconfig, which slipway provider needs, and slipway up does not")
	}
}

func readDaemons(path string, given *pflag.FlagSet) (config provider.Config, frontConfig front.Config, err error) {
	ofProvider, ofFront := pflag.NewFlagSet("provider", pflag.ContinueOnError), pflag.NewFlagSet("front", pflag.ContinueOnError)
	read := providerFlags(ofProvider)
	frontFlags(ofFront, &frontConfig)
	file, err := settingsSchema().Load(path)
	given.Visit(func(f *pflag.Flag) {
		if ofProvider.Lookup(f.Name) != nil {
			err = errors.Join(err, ofProvider.Set(f.Name, f.Value.String()))
		}
	})
	if err = errors.Join(err, file.Apply(ofProvider), file.Apply(ofFront)); err == nil {
		config, err = read()
	}
	return config, frontConfig, err
}
