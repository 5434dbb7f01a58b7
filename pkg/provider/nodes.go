package provider

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"slipway.dev/slipway/pkg/internal/components"
	"slipway.dev/slipway/pkg/internal/nodes/baseline"
	"slipway.dev/slipway/pkg/internal/nodes/classes"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/nodes/local"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools"
)

// Nodes configures what clusters have for nodes. With the zero value, they have none.
type Nodes struct {
	// Address is the IPv4 address at which nodes and pods reach the front.
	Address string
	// Ports is the range, as first-last, from which each cluster with nodes leases one.
	Ports string
	// ClassesFile lists the node classes.
	ClassesFile string
	// Local allows classes of the local driver, which give tenants this host. With no ClassesFile there is one.
	Local bool
	// K3sManifests is the folder "manifests" of k3s's source. Without it, that of the component is used.
	K3sManifests string
	// Manifests is a folder of the operator's own, for every cluster with nodes.
	Manifests string
}

// Check says what is wrong with the settings, or with this host for them. It builds the components that they need.
func (n Nodes) Check(ctx context.Context, progress io.Writer) error {
	_, err := n.read(ctx, progress)
	return err
}

// nodeSettings are Nodes, as read.
type nodeSettings struct {
	routes    scope.NodeSettings
	classes   []classes.Class
	manifests baseline.Manifests
}

func (n Nodes) read(ctx context.Context, progress io.Writer) (s nodeSettings, err error) {
	if n.Address == "" && !n.Local {
		if n.ClassesFile+n.Manifests+n.K3sManifests != "" {
			err = errors.New("no cluster can have nodes: give --node-address or --local-nodes too")
		}
		return s, err
	}
	// Kubernetes refuses the rest as the address of an endpoint.
	if s.routes.Address, err = netip.ParseAddr(cmp.Or(n.Address, local.Address.String())); err != nil || !s.routes.Address.Is4() || !s.routes.Address.IsGlobalUnicast() {
		return s, fmt.Errorf("--node-address %q is not an IPv4 address that a node can dial, such as 203.0.113.7", n.Address)
	}
	firstText, lastText, _ := strings.Cut(cmp.Or(n.Ports, Defaults().Nodes.Ports), "-")
	first, firstErr := strconv.ParseUint(firstText, 10, 16)
	last, lastErr := strconv.ParseUint(lastText, 10, 16)
	if firstErr != nil || lastErr != nil || first == 0 || first > last {
		return s, fmt.Errorf("--node-ports %q is not a range of ports, such as %s", n.Ports, Defaults().Nodes.Ports)
	}
	s.routes.FirstPort, s.routes.LastPort = uint16(first), uint16(last)
	if s.classes, err = n.readClasses(ctx, progress); err != nil {
		return s, err
	}
	if i := slices.IndexFunc(s.classes, func(c classes.Class) bool { return c.Driver != classes.Local }); i >= 0 && n.Address == "" {
		fmt.Fprintf(progress, "warning: without --node-address, the machines of the class %s reach their clusters only if they are local nodes\n", s.classes[i].Name)
	}
	if n.K3sManifests == "" {
		if n.K3sManifests, err = components.K3s.Asset(ctx, progress); err != nil {
			return s, fmt.Errorf("%w; or give --k3s-manifests", err)
		}
	}
	s.manifests, err = baseline.Read(n.K3sManifests, n.Manifests)
	return s, err
}

func (n Nodes) readClasses(ctx context.Context, progress io.Writer) (all []classes.Class, err error) {
	if n.ClassesFile != "" {
		all, err = classes.Load(n.ClassesFile)
	} else if n.Local {
		all = classes.Default(hostMemoryMB())
	}
	if err == nil && n.Local {
		err = local.Prepare(ctx, progress)
	} else if i := slices.IndexFunc(all, func(c classes.Class) bool { return c.Driver == classes.Local }); i >= 0 {
		err = fmt.Errorf("class %q has the local driver, which gives tenants this host: allow that with --local-nodes", all[i].Name)
	}
	return all, err
}

// prepareNodes keeps the manifests in the host's state, and starts the local nodes that have been stopped.
func (c *Config) prepareNodes(ctx context.Context, dir state.Dir) (routes scope.NodeSettings, all []nodepools.Class, err error) {
	s, err := c.Nodes.read(ctx, c.Progress)
	if err != nil || !s.routes.Address.IsValid() {
		return routes, nil, err
	}
	s.routes.Manifests = dir.Path("addons", fmt.Sprintf("%.8x.json", sha256.Sum256(fmt.Appendf(nil, "%q", s.manifests))))
	if err := state.Write(s.routes.Manifests, &s.manifests); err != nil {
		return routes, nil, err
	}
	here := local.Driver{Dir: dir, Executable: c.Executable, EgressAllow: c.EgressAllow}
	for _, class := range s.classes {
		var machines driver.Driver = driver.Exec{Command: class.Command}
		here.Offline = class.Offline
		if class.Driver == classes.Local {
			machines = here
		}
		all = append(all, nodepools.Class{Class: class, Machines: driver.Bounded{Driver: machines, Timeout: class.DriverTimeout}})
	}
	if c.Nodes.Local {
		if err := here.Resume(ctx); err != nil {
			slog.Error("start the local nodes again", "error", err)
		}
	}
	return s.routes, all, nil
}
