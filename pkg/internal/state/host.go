package state

import (
	"strings"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/network/pki"
)

// Host holds the settings that the provider publishes for the front and the keepers.
type Host struct {
	KCP KCP `json:"kcp"`
	// PublicHost is the name or address at which users reach the front.
	PublicHost string `json:"publicHost"`
	// Domain is optional. It has a wildcard DNS record that points to the front.
	Domain string `json:"domain,omitempty"`
	// CA signs the virtual apiserver's certificate. It is created once.
	CA pki.Pair `json:"ca"`
	// CertificateLifetime is the lifetime of the virtual apiserver's certificate. Zero means a year.
	CertificateLifetime time.Duration `json:"certificateLifetime,omitempty"`

	// Name is the name of the Host object.
	Name string `json:"name,omitempty"`
	// StateID tells this state folder apart from another one that claims the same Name.
	StateID ID `json:"folder,omitempty"`
	// PeerAddress is where other hosts reach this one, and PeerCA is the authority with which hosts authenticate each
	// other. A single host has neither.
	PeerAddress string   `json:"peerAddress,omitempty"`
	PeerCA      pki.Pair `json:"peerCA,omitzero"`

	// JSONLogs sets the keepers' log format, whichever process starts them.
	JSONLogs bool `json:"jsonLogs,omitempty"`
}

// KCP holds kcp's URL and TLS settings. It holds no credentials, because the front needs no identity in kcp.
type KCP struct {
	URL        string `json:"url"`
	CA         string `json:"ca,omitempty"`
	ServerName string `json:"serverName,omitempty"`
	Insecure   bool   `json:"insecure,omitempty"`
}

// IsReservedName reports whether a DNS name is the operator's, so that no tenant may claim it.
func (h *Host) IsReservedName(name string) bool {
	within := func(domain string) bool { return domain != "" && strings.HasSuffix("."+name, "."+domain) }
	return name == h.PublicHost || within(DefaultDomain) || within("localhost") || within(h.Domain)
}

// HostFile returns the path of the Host.
func (d Dir) HostFile() string { return d.Path("host.json") }

// OperatorCAFile returns the path of the PEM CA that verifies the front's --tls-cert-file. The file exists only while
// the front has that flag.
func (d Dir) OperatorCAFile() string { return d.Path("operator-ca.pem") }

// DefaultDomain is the suffix of a cluster's TLS server name. It is reserved, so it never resolves in public DNS.
const DefaultDomain = v1alpha1.URLServerName
