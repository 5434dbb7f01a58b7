package state

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/files/atomicfile"
)

// Nodes holds the keeper's settings for a cluster's nodes. It is zero for a cluster with no node route.
type Nodes struct {
	// Endpoint is what nodes and pods dial. The cluster has leased its port.
	Endpoint netip.AddrPort `json:"endpoint"`
	// Access holds the only addresses that nodes may connect from. If it is empty, all addresses may.
	Access []netip.Prefix `json:"access,omitempty"`
	// Tokens are the tokens of JoinToken objects.
	Tokens []JoinToken `json:"tokens,omitempty"`
	// Pools is true while the cluster has a NodePool.
	Pools     bool               `json:"pools,omitempty"`
	CNI       v1alpha1.CNI       `json:"cni,omitempty"`
	KubeProxy v1alpha1.KubeProxy `json:"kubeProxy,omitzero"`
	Addons    v1alpha1.Addons    `json:"addons,omitzero"`
	// Manifests is the path of the add-ons' manifests, and changes with their content.
	Manifests string `json:"manifests,omitempty"`
}

// JoinToken is the hash of a token with which nodes can join.
type JoinToken struct {
	SHA256  string    `json:"sha256"`
	Expires time.Time `json:"expires"`
}

const nodePortsDir = "node-ports"

// NodePortStore holds the leases of node ports. Each is a symbolic link from the port to a cluster's id.
type NodePortStore struct{ links linkDir }

// NodePorts returns the host's NodePortStore.
func (d Dir) NodePorts() NodePortStore { return NodePortStore{linkDir(d.Path(nodePortsDir))} }

// Dir returns the path of the folder of the leases.
func (s NodePortStore) Dir() string { return string(s.links) }

func (s NodePortStore) link(port uint16) string {
	return filepath.Join(s.Dir(), strconv.Itoa(int(port)))
}

// List returns the cluster of each leased port.
func (s NodePortStore) List() (map[uint16]ID, error) {
	links, err := s.links.all()
	leases := map[uint16]ID{}
	for name, target := range links {
		if port, err := strconv.ParseUint(name, 10, 16); err == nil && idPattern.MatchString(target) {
			leases[uint16(port)] = ID(target)
		}
	}
	return leases, err
}

// Holder returns the cluster that has leased a port.
func (s NodePortStore) Holder(port uint16) (ID, error) {
	return s.links.resolve(Name(strconv.Itoa(int(port))))
}

// Lease leases a port to a cluster. It fails with os.ErrExist if another cluster has the port.
func (s NodePortStore) Lease(port uint16, id ID) error {
	if holder, _ := s.Holder(port); holder == id {
		return nil
	}
	if err := os.Symlink(string(id), s.link(port)); err != nil {
		return err
	}
	return atomicfile.SyncDir(s.Dir())
}

// Release ends a cluster's leases.
func (s NodePortStore) Release(id ID) error {
	leases, err := s.List()
	for port, holder := range leases {
		if holder == id {
			err = errors.Join(err, os.Remove(s.link(port)))
		}
	}
	return err
}
