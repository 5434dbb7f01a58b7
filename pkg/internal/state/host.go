package state

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"slipway.dev/slipway/pkg/internal/pki"
)

// Host is what the provider tells the front.
type Host struct {
	KCP KCP `json:"kcp"`
	// PublicHost is the name or address at which users reach the front.
	PublicHost string `json:"publicHost"`
	// Domain, if set, has wildcard DNS that leads to the front.
	Domain string `json:"domain,omitempty"`
	// CA signs the virtual apiserver's certificate. It is made once.
	CA pki.Pair `json:"ca"`
	// CertificateLifetime is that certificate's. Zero is a year.
	CertificateLifetime time.Duration `json:"certificateLifetime,omitempty"`
}

// KCP is where kcp is, and how to verify it. The front needs no identity there.
type KCP struct {
	URL        string `json:"url"`
	CA         string `json:"ca,omitempty"`
	ServerName string `json:"serverName,omitempty"`
	Insecure   bool   `json:"insecure,omitempty"`
}

// Reserves reports whether a DNS name is the operator's, so that no tenant may claim it.
func (h *Host) Reserves(name string) bool {
	return name == h.PublicHost || slices.ContainsFunc([]string{DefaultDomain, "localhost", h.Domain}, func(domain string) bool {
		return domain != "" && (name == domain || strings.HasSuffix(name, "."+domain))
	})
}

// HostFile returns the path of the Host.
func (d Dir) HostFile() string { return d.Path("host.json") }

// virtualPrefix starts every virtual apiserver URL. Behind kcp's front-proxy, a mount's path picks
// an entry in the operator's mapping file, so it has to be fixed.
const virtualPrefix = "/services/slipway/cluster/"

// VirtualPath returns the path at which the front serves an object's cluster.
func VirtualPath(logicalCluster, name string) string {
	return virtualPrefix + logicalCluster + "/" + name
}

// SplitVirtualPath undoes VirtualPath, and returns what follows it.
func SplitVirtualPath(path string) (logicalCluster, name, rest string, ok bool) {
	path, ok = strings.CutPrefix(path, virtualPrefix)
	logicalCluster, path, _ = strings.Cut(path, "/")
	name, rest, _ = strings.Cut(path, "/")
	return logicalCluster, name, "/" + rest, ok && labelPattern.MatchString(logicalCluster) && labelPattern.MatchString(name)
}

var (
	labelPattern = regexp.MustCompile(`^[a-z0-9][-a-z0-9]{0,62}$`)
	namePattern  = regexp.MustCompile(`^[a-z0-9][-a-z0-9._]{0,252}$`)
)

// Name is something that the front finds a cluster by: a DNS name, or an ObjectName.
type Name string

// ObjectName returns the Name of a Cluster object. No DNS name of a cluster holds an underscore.
func ObjectName(logicalCluster, name string) Name { return Name(logicalCluster + "_" + name) }

func (d Dir) namePath(name Name) (string, error) {
	if !namePattern.MatchString(string(name)) {
		return "", os.ErrNotExist
	}
	return d.Path("names", string(name)), nil
}

// Resolve returns the cluster that has a name, or an error that is os.ErrNotExist.
func (d Dir) Resolve(name Name) (ID, error) {
	path, err := d.namePath(name)
	if err != nil {
		return "", err
	}
	target, err := os.Readlink(path)
	if err != nil {
		return "", err
	}
	return ParseID(target)
}

// Bind gives a name to a cluster, whoever had it. It need not be durable: the provider binds each
// name again as it starts, from the cluster's file.
func (d Dir) Bind(name Name, id ID) error {
	if current, _ := d.Resolve(name); current == id {
		return nil
	}
	path, err := d.namePath(name)
	if err != nil {
		return err
	}
	return renameio.Symlink(string(id), path)
}

// Unbind takes a name from a cluster, if that has it.
func (d Dir) Unbind(name Name, id ID) error {
	if current, _ := d.Resolve(name); current != id {
		return nil
	}
	if err := os.Remove(d.Path("names", string(name))); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}
