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

// PeersFile returns the path of the Peers.
func (d Dir) PeersFile() string { return d.Path("routes", "peers.json") }

// LostHostsFile returns the path of Routes.Lost.
func (d Dir) LostHostsFile() string { return d.Path("routes", "lost.json") }

// Routes reads them all, but for Peers and Lost.
func (d Dir) Routes() (*Routes, error) {
	names, namesErr := links(d.Path(routeNames)).all()
	hosts, hostsErr := links(d.Path(routeHosts)).all()
	ports, portsErr := links(d.NodePortsDir()).all()
	return &Routes{Names: names, Hosts: hosts, Ports: ports}, errors.Join(namesErr, hostsErr, portsErr)
}

// ChangeRoutes writes what differs from those that the folder has.
func (d Dir) ChangeRoutes(has, wanted *Routes) (err error) {
	if has.Peers == nil || !maps.Equal(has.Peers, wanted.Peers) {
		err = Write(d.PeersFile(), &wanted.Peers)
	}
	if has.Peers == nil || !slices.Equal(has.Lost, wanted.Lost) {
		err = errors.Join(err, Write(d.LostHostsFile(), &wanted.Lost))
	}
	return errors.Join(err,
		links(d.Path(routeHosts)).change(has.Hosts, wanted.Hosts),
		links(d.Path(routeNames)).change(has.Names, wanted.Names),
		links(d.NodePortsDir()).change(has.Ports, wanted.Ports))
}

// HostOf returns "" for a cluster that has no route.
func (d Dir) HostOf(id ID) string {
	host, _ := links(d.Path(routeHosts)).get(string(id))
	return host
}

// ResolveAnywhere is Resolve, for the clusters of every host.
func (d Dir) ResolveAnywhere(name Name) (ID, error) {
	if id, err := links(d.Path(routeNames)).resolve(name); err == nil {
		return id, nil
	}
	return d.Resolve(name)
}

// SharedKey is that of a record in a ConfigMap that hosts share. It names the format: a later one gets another key.
const SharedKey = "record-1"
