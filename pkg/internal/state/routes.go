package state

import (
	"errors"
	"maps"
	"slices"
)

const (
	routeNames = "routes/names"
	routeHosts = "routes/hosts"
)

// Routes locate every cluster of an installation with several hosts.
type Routes struct {
	// Names maps a Name to an ID, Hosts maps an ID to a host's name, and Ports maps a node port to an ID.
	Names, Hosts, Ports map[string]string
	Peers               Peers
	// Lost holds the sorted names of the hosts that are left out of Peers.
	Lost []string
}

// Peers maps the names of the other hosts to their addresses. Lost hosts are left out.
type Peers map[string]string

// RouteStore holds the Routes on disk, where the front reads them.
type RouteStore struct {
	dir          Dir
	names, hosts linkDir
}

// Routes returns the host's RouteStore.
func (d Dir) Routes() RouteStore {
	return RouteStore{d, linkDir(d.Path(routeNames)), linkDir(d.Path(routeHosts))}
}

// PeersFile returns the path of the Peers.
func (s RouteStore) PeersFile() string { return s.dir.Path("routes", "peers.json") }

// LostHostsFile returns the path of Routes.Lost.
func (s RouteStore) LostHostsFile() string { return s.dir.Path("routes", "lost.json") }

// Load reads the Routes, except for Peers and Lost.
func (s RouteStore) Load() (*Routes, error) {
	names, namesErr := s.names.all()
	hosts, hostsErr := s.hosts.all()
	ports, portsErr := s.dir.NodePorts().links.all()
	return &Routes{Names: names, Hosts: hosts, Ports: ports}, errors.Join(namesErr, hostsErr, portsErr)
}

// Update writes the differences between the current Routes, which are on disk, and the wanted ones.
func (s RouteStore) Update(current, wanted *Routes) (err error) {
	if current.Peers == nil || !maps.Equal(current.Peers, wanted.Peers) {
		err = Write(s.PeersFile(), &wanted.Peers)
	}
	if current.Peers == nil || !slices.Equal(current.Lost, wanted.Lost) {
		err = errors.Join(err, Write(s.LostHostsFile(), &wanted.Lost))
	}
	return errors.Join(err,
		s.hosts.sync(current.Hosts, wanted.Hosts),
		s.names.sync(current.Names, wanted.Names),
		s.dir.NodePorts().links.sync(current.Ports, wanted.Ports))
}

// HostOf returns the name of a cluster's host, or "" if the cluster has no route.
func (s RouteStore) HostOf(id ID) string {
	host, _ := s.hosts.get(string(id))
	return host
}

// Resolve is like NameStore.Resolve, but also finds the clusters of other hosts.
func (s RouteStore) Resolve(name Name) (ID, error) {
	if id, err := s.names.resolve(name); err == nil {
		return id, nil
	}
	return s.dir.Names().Resolve(name)
}

// SharedKey is the key of a record in a ConfigMap that hosts share. It names the format, so a later format gets another
// key.
const SharedKey = "record-1"
