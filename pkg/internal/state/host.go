package state

import (
	"slices"
	"strings"
	"time"

	"slipway.dev/slipway/pkg/internal/network/pki"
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

	// Name is that of its Host object. Folder tells it from another state folder that claims that name.
	Name    string `json:"name,omitempty"`
	StateID ID     `json:"folder,omitempty"`
	// PeerAddress is where other hosts reach it, and PeerCA what they know each other by. A lone host has neither.
	PeerAddress string   `json:"peerAddress,omitempty"`
	PeerCA      pki.Pair `json:"peerCA,omitzero"`

	// JSONLogs is for the keepers, whoever starts them.
	JSONLogs bool `json:"jsonLogs,omitempty"`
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
