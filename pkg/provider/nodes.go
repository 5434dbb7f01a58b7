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

const defaultNodePorts = "16000-16999"

// Nodes configures the clusters' nodes. With the zero value, they have none.
type Nodes struct {
	// Address is the IPv4 address at which nodes and pods reach the front.
	Address string
	// Ports is the range, as first-last, from which each cluster with nodes leases its node port.
	Ports string
	// ClassesFile lists the node classes.
	ClassesFile string
	// Local allows classes of the local driver, which give tenants this host. It adds one such class if
	// there is no ClassesFile.
	Local bool
	// K3sManifests is the folder "manifests" of k3s's source. Without it, the component's folder is used.
	K3sManifests string
	// Manifests is a folder of the operator's own manifests, for every cluster with nodes.
	Manifests string
}

// Check validates the settings, and that this host supports them. It builds the components that they need.
func (n Nodes) Check(ctx context.Context, progress io.Writer) error {
	_, err := n.read(ctx, progress)
	return err
}

// nodeSettings is the result of parsing Nodes, and of reading the files that it names.
type nodeSettings struct {
	routes    scope.NodeSettings
	classes   []classes.Class
	manifests baseline.Manifests
}

func (n Nodes) read(ctx context.Context, progress io.Writer) (s nodeSettings, err error) {
	if n.Address == "" && !n.Local {
		if n.ClassesFile+n.Manifests+n.K3sManifests != "" {
			return s, errors.New("no cluster can have nodes: give --node-address or --local-nodes too")
		}
		return s, nil
	}
	if s.routes, err = n.parseRoutes(); err != nil {
		return s, err
	}
	if s.classes, err = n.readClasses(ctx, progress); err != nil {
		return s, err
	}
	if n.K3sManifests == "" {
		if n.K3sManifests, err = components.K3s.Asset(ctx, progress); err != nil {
			return s, fmt.Errorf("%w; or give --k3s-manifests", err)
		}
	}
	s.manifests, err = baseline.Read(n.K3sManifests, n.Manifests)
	return s, err
}

func (n Nodes) parseRoutes() (routes scope.NodeSettings, err error) {
	// Kubernetes accepts no other address for an endpoint.
	routes.Address, err = netip.ParseAddr(cmp.Or(n.Address, local.Address.String()))
	if err != nil || !routes.Address.Is4() || !routes.Address.IsGlobalUnicast() {
		return routes, fmt.Errorf("--node-address %q is not an IPv4 address that a node can dial, such as 203.0.113.7",
			n.Address)
	}
	first, last, _ := strings.Cut(cmp.Or(n.Ports, defaultNodePorts), "-")
	routes.FirstPort, routes.LastPort = parsePort(first), parsePort(last)
	if routes.FirstPort == 0 || routes.FirstPort > routes.LastPort {
		return routes, fmt.Errorf("--node-ports %q is not a range of ports, such as %s", n.Ports, defaultNodePorts)
	}
	return routes, nil
}

func (n Nodes) readClasses(ctx context.Context, progress io.Writer) (all []classes.Class, err error) {
	switch {
	case n.ClassesFile != "":
		if all, err = classes.Load(n.ClassesFile); err != nil {
			return nil, err
		}
	case n.Local:
		all = classes.Default(hostMemoryMB())
	}

	isLocal := func(class classes.Class) bool { return class.Driver == classes.Local }
	if i := slices.IndexFunc(all, isLocal); i >= 0 && !n.Local {
		return nil, fmt.Errorf("class %q has the local driver, which gives tenants this host: "+
			"allow that with --local-nodes", all[i].Name)
	}
	for _, class := range all {
		if !isLocal(class) && n.Address == "" {
			fmt.Fprintf(progress, "warning: without --node-address, the machines of the class %s "+
				"reach their clusters only if they are local nodes\n", class.Name)
		}
	}
	if n.Local {
		return all, local.Prepare(ctx, progress)
	}
	return all, nil
}

// prepareNodes copies the manifests into the state folder, gives each class its driver, and restarts the local nodes
// that have stopped.
func (p *provider) prepareNodes(ctx context.Context) error {
	config := &p.config
	s, err := config.Nodes.read(ctx, config.Progress)
	if err != nil || !s.routes.Address.IsValid() {
		return err
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", s.manifests))
	p.nodeRoutes = s.routes
	p.nodeRoutes.Manifests = p.dir.Path("addons", fmt.Sprintf("%.8x.json", sum))
	if err := state.Write(p.nodeRoutes.Manifests, &s.manifests); err != nil {
		return err
	}

	localDriver := local.Driver{Dir: p.dir, Executable: config.Executable, EgressAllow: config.EgressAllow}
	for _, class := range s.classes {
		machines := driver.WithTimeout{Driver: driver.Exec{Command: class.Command}, Timeout: class.DriverTimeout}
		localDriver.Offline = class.Offline
		if class.Driver == classes.Local {
			machines.Driver = localDriver
		}
		p.nodeClasses = append(p.nodeClasses, nodepools.Class{Class: class, Machines: machines})
	}
	if config.Nodes.Local {
		if err := localDriver.Resume(ctx); err != nil {
			slog.Error("start the local nodes again", "error", err)
		}
	}
	return nil
}
