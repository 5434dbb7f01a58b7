package state

import (
	"errors"
	"net/netip"
	"os"
	"strconv"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
)

// Nodes is what a cluster's nodes need of its keeper. It is zero for a cluster with no node route.
type Nodes struct {
	// Endpoint is what nodes and pods dial. Its port is the cluster's lease.
	Endpoint netip.AddrPort `json:"endpoint"`
	// Access, unless it is empty, holds the only addresses that they may come from.
	Access []netip.Prefix `json:"access,omitempty"`
	// Tokens are those of JoinToken objects.
	Tokens []JoinToken `json:"tokens,omitempty"`
	// Pools is true while the cluster has a NodePool.
	Pools     bool               `json:"pools,omitempty"`
	CNI       v1alpha1.CNI       `json:"cni,omitempty"`
	KubeProxy v1alpha1.KubeProxy `json:"kubeProxy,omitzero"`
	Addons    v1alpha1.Addons    `json:"addons,omitzero"`
	// Manifests is the path of the add-ons' manifests, and changes with their content.
	Manifests string `json:"manifests,omitempty"`
}

// JoinToken is a token that joins nodes.
type JoinToken struct {
	SHA256  string    `json:"sha256"`
	Expires time.Time `json:"expires"`
}

const nodePortsDir = "node-ports"

// NodePortsDir returns the path of the folder of the leases.
func (d Dir) NodePortsDir() string { return d.Path(nodePortsDir) }

func (d Dir) nodePort(port uint16) string { return d.Path(nodePortsDir, strconv.Itoa(int(port))) }

// NodePorts returns the leases.
func (d Dir) NodePorts() (map[uint16]ID, error) {
	entries, err := os.ReadDir(d.NodePortsDir())
	leases := map[uint16]ID{}
	for _, entry := range entries {
		if port, err := strconv.ParseUint(entry.Name(), 10, 16); err == nil {
			if id, err := d.NodePortHolder(uint16(port)); err == nil {
				leases[uint16(port)] = id
			}
		}
	}
	return leases, err
}

// NodePortHolder returns the cluster that has leased a port.
func (d Dir) NodePortHolder(port uint16) (ID, error) {
	target, err := os.Readlink(d.nodePort(port))
	if err != nil {
		return "", err
	}
	return ParseID(target)
}

// LeaseNodePort fails with os.ErrExist if another cluster has the port.
func (d Dir) LeaseNodePort(port uint16, id ID) error {
	if holder, _ := d.NodePortHolder(port); holder == id {
		return nil
	}
	if err := os.Symlink(string(id), d.nodePort(port)); err != nil {
		return err
	}
	return SyncDir(d.NodePortsDir())
}

// ReleaseNodePorts ends a cluster's leases.
func (d Dir) ReleaseNodePorts(id ID) error {
	leases, err := d.NodePorts()
	for port, holder := range leases {
		if holder == id {
			err = errors.Join(err, os.Remove(d.nodePort(port)))
		}
	}
	return err
}
