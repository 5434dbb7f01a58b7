package provider

import (
	"cmp"
	"context"
	"errors"

	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/state"
)

// Check returns the error that Run would return for a mistake in the settings, and does not change the state folder.
// KCP may be nil. It does not check ports, the cgroup or the k3s versions. It builds the components that nodes need.
func (c Config) Check(ctx context.Context) (err error) {
	c.KCP = cmp.Or(c.KCP, &rest.Config{})
	p, err := newProvider(c)
	if err != nil {
		return err
	}
	if p.dir, err = state.At(c.StateDir); err != nil {
		return err
	}
	if err := p.readSettings(ctx); err != nil {
		return err
	}
	return errors.Join(c.Snapshots.checkKeyFile(p.dir), c.Nodes.Check(ctx, p.config.Progress))
}
