// Package provider turns the objects of every bound workspace into what a host should run, and
// reports back on them.
//
// It is the only part of Slipway that watches kcp, and it is in no request's path: clusters serve
// without it, and it adopts their keepers when it starts.
package provider

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/catalog"
	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/sandbox"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/cluster"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// DefaultKubeconfigLifetime applies when Config.KubeconfigLifetime is zero.
const DefaultKubeconfigLifetime = 90 * 24 * time.Hour

// A certificate counts in whole seconds, and its renewal has to fit into the last third.
const minKubeconfigLifetime = 10 * time.Second

// Config configures a provider.
type Config struct {
	// KCP leads to the workspace that holds the export, as the identity that "slipway install" made.
	KCP *rest.Config
	// StateDir is the host's state folder, the same as its front's.
	StateDir string
	// PublicAddress is the host:port at which users reach the front.
	PublicAddress string
	// CatalogFile lists the k3s versions and channels. Without it, there is one version: K3s.
	CatalogFile string
	// K3s is the path of a k3s binary. Without it, that is found or built as a component.
	K3s string
	// KubeconfigLifetime is how long the certificate in a Cluster's kubeconfig Secret lasts.
	KubeconfigLifetime time.Duration
	// Executable is the slipway binary that keepers are started from.
	Executable string
	// Progress gets the progress of a component's build. It may be nil.
	Progress io.Writer
}

// Run reconciles until ctx ends. It leaves the clusters running.
func Run(ctx context.Context, config Config) error {
	if err := config.complete(); err != nil {
		return err
	}
	dir, err := state.Open(config.StateDir)
	if err != nil {
		return err
	}
	lock, err := dir.Claim(state.RoleProvider)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := sandbox.Check(ctx); err != nil {
		return err
	}
	source := catalog.Source{File: config.CatalogFile, K3s: config.K3s}
	versions, err := source.Load(ctx, config.Progress)
	if err != nil {
		return err
	}
	if err := dir.Sweep(); err != nil {
		slog.Error("remove what a killed provider left", "error", err)
	}

	kcp, err := kcpwatch.New(config.KCP)
	if err != nil {
		return err
	}
	clusters := cluster.NewController(cluster.Config{
		KCP:                kcp,
		Keepers:            keeperlink.Client{Dir: dir, Executable: config.Executable},
		Catalog:            versions,
		Endpoint:           "https://" + config.PublicAddress,
		KubeconfigLifetime: config.KubeconfigLifetime,
	})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return clusters.Run(ctx) })
	group.Go(func() error { return kcp.Run(ctx) })
	group.Go(func() error { return source.Follow(ctx, versions, clusters.SetCatalog) })
	return group.Wait()
}

func (c *Config) complete() error {
	if c.KCP == nil {
		return errors.New("no kcp is named: give the --kubeconfig that slipway install wrote")
	}
	host, port, err := net.SplitHostPort(c.PublicAddress)
	if number, _ := strconv.ParseUint(port, 10, 16); err != nil || host == "" || number == 0 || net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf("--public-address %q is not a host:port that users can dial, such as slipway.example.com:7443", c.PublicAddress)
	}
	if c.KubeconfigLifetime == 0 {
		c.KubeconfigLifetime = DefaultKubeconfigLifetime
	}
	if c.KubeconfigLifetime < minKubeconfigLifetime {
		return fmt.Errorf("--kubeconfig-lifetime %s is too short: give at least %s", c.KubeconfigLifetime, minKubeconfigLifetime)
	}
	if c.Progress == nil {
		c.Progress = io.Discard
	}
	return nil
}
