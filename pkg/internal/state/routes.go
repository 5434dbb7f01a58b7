package state

import (
	"errors"
	"maps"
	"slices"
)

const routeNames, routeHosts = "routes/names", "routes/hosts"

// Routes say where every cluster of an installation with several hosts is.
type Routes struct {
	// Names lead from a Name to an ID, Hosts from an ID to a host's name, and Ports from a node port to an ID.
	Names, Hosts, Ports map[string]string
	Peers               Peers
	// Lost holds the sorted names of the hosts that are left out of Peers.
	Lost []string
}

// Peers holds the other hosts' addresses, by their names. One that is lost is left out.
type Peers map[string]string

// RouteStore is the Routes on disk, where the front reads them.
type RouteStore struct{ dir Dir }

// Routes returns the host's RouteStore.
func (d Dir) Routes() RouteStore { return RouteStore{d} }

// PeersFile returns the path of the Peers.
func (s RouteStore) PeersFile() string { return s.dir.Path("routes", "peers.json") }

// LostHostsFile returns the path of Routes.Lost.
func (s RouteStore) LostHostsFile() string { return s.dir.Path("routes", "lost.json") }

// Load reads them all, but for Peers and Lost.
func (s RouteStore) Load() (*Routes, error) {
	names, namesErr := links(s.dir.Path(routeNames)).all()
	hosts, hostsErr := links(s.dir.Path(routeHosts)).all()
	ports, portsErr := links(s.dir.NodePorts().Dir()).all()
	return &Routes{Names: names, Hosts: hosts, Ports: ports}, errors.Join(namesErr, hostsErr, portsErr)
}

// Update writes what differs from those that the folder has.
func (s RouteStore) Update(has, wanted *Routes) (err error) {
	if has.Peers == nil || !maps.Equal(has.Peers, wanted.Peers) {
		err = Write(s.PeersFile(), &wanted.Peers)
	}
	if has.Peers == nil || !slices.Equal(has.Lost, wanted.Lost) {
		err = errors.Join(err, Write(s.LostHostsFile(), &wanted.Lost))
	}
	return errors.Join(err,
		links(s.dir.Path(routeHosts)).change(has.Hosts, wanted.Hosts),
		links(s.dir.Path(routeNames)).change(has.Names, wanted.Names),
		links(s.dir.NodePorts().Dir()).change(has.Ports, wanted.Ports))
}

// HostOf returns "" for a cluster that has no route.
func (s RouteStore) HostOf(id ID) string {
	host, _ := links(s.dir.Path(routeHosts)).get(string(id))
	return host
}

// Resolve is Resolve, for the clusters of every host.
func (s RouteStore) Resolve(name Name) (ID, error) {
	if id, err := links(s.dir.Path(routeNames)).resolve(name); err == nil {
		return id, nil
	}
	return s.dir.Names().Resolve(name)
}

// SharedKey is that of a record in a ConfigMap that hosts share. It names the format: a later one gets another key.
const SharedKey = "record-1"
