// Package tunnel is the protocol by which a cluster reaches ports on a user's machine.
//
// The user's program sends an Offer in an HTTP upgrade request, which passes the front like any other request. The two
// ends then swap roles: on the upgraded connection the user's program is an HTTP/2 server, and the keeper its client.
// Each stream carries one TCP connection. A stream names a Target by its position in the Offer, so the keeper never
// learns a local address, and cannot ask for one that was not offered.
package tunnel

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// Path is where a cluster's admin opens a tunnel.
	Path = "/slipway/forward"
	// MaxTargets limits the Targets of all of a cluster's tunnels together.
	MaxTargets = 32
	// MaxConnections limits the open connections of all of a cluster's tunnels together.
	MaxConnections = 256
	// SliceManager is the value of the managed-by label on the EndpointSlice that leads a Service to a tunnel.
	SliceManager = "forward.slipway.dev"
	// Localhost is the Host that also stands for the addresses 127.0.0.1 and ::1.
	Localhost = "localhost"

	upgradeProtocol = "slipway-forward"
	offerParameter  = "offer"
	connectPath     = "/connect/"
	statusPath      = "/status"
)

// A Target is an address at which the cluster reaches a forwarded port. It has either a Host, as in a webhook's URL, or
// a Namespace and a Service.
type Target struct {
	Host      string `json:"host,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Service   string `json:"service,omitempty"`
	Port      uint16 `json:"port"`
	// PortName is the name that the Service gives to Port, if any.
	PortName string `json:"portName,omitempty"`
}

// ParseAddress returns the Target for a host:port. All spellings of an address give the same Target.
func ParseAddress(address string) (Target, error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return Target{}, err
	}
	port, err := ParsePort(portText)
	return Target{Host: canonicalHost(host), Port: port}, err
}

// ParsePort parses a TCP port's number.
func ParsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%q is not a port from 1 to 65535", text)
	}
	return uint16(port), nil
}

func canonicalHost(host string) string {
	switch ip, err := netip.ParseAddr(host); {
	case err != nil:
		return strings.ToLower(host)
	case ip == netip.IPv6Loopback(), ip == netip.AddrFrom4([4]byte{127, 0, 0, 1}):
		return Localhost
	default:
		return ip.String()
	}
}

// IsService reports whether the Target is a Service's port.
func (t Target) IsService() bool { return t.Host == "" }

// String returns HOST:PORT or NAMESPACE/SERVICE:PORT. It identifies the Target within a cluster.
func (t Target) String() string {
	if t.IsService() {
		return fmt.Sprintf("%s/%s:%d", t.Namespace, t.Service, t.Port)
	}
	return net.JoinHostPort(t.Host, strconv.Itoa(int(t.Port)))
}

// Validate returns an error unless a cluster could dial the Target.
func (t Target) Validate() error {
	isLabel := func(text string) bool { return len(validation.IsDNS1123Label(text)) == 0 }
	isHost := net.ParseIP(t.Host) != nil || len(validation.IsDNS1123Subdomain(t.Host)) == 0
	switch {
	case t.Port == 0:
		return errors.New("it has no port")
	case !t.IsService() && (!isHost || t.Host != canonicalHost(t.Host)):
		return fmt.Errorf("%q is not a host name", t.Host)
	case !t.IsService():
		return nil
	case !isLabel(t.Namespace):
		return fmt.Errorf("%q is not a namespace's name", t.Namespace)
	case !isLabel(t.Service):
		return fmt.Errorf("%q is not a Service's name", t.Service)
	case t.PortName != "" && !isLabel(t.PortName):
		return fmt.Errorf("%q is not a port's name", t.PortName)
	}
	return nil
}

// An Offer lists the Targets that one tunnel serves.
type Offer struct {
	// ID is random, and stays the same when a program reconnects. Its new tunnel then replaces the old one, whose end
	// the keeper may not have noticed yet.
	ID      string   `json:"id"`
	Targets []Target `json:"targets"`
}

// ValidateTargets returns an error unless the Targets are valid and distinct, and not too many.
func ValidateTargets(targets []Target) error {
	if len(targets) > MaxTargets {
		return fmt.Errorf("%d ports are over the limit of %d forwarded ports", len(targets), MaxTargets)
	}
	seen := map[string]bool{}
	for _, target := range targets {
		if err := target.Validate(); err != nil {
			return fmt.Errorf("%q: %w", target, err)
		}
		if seen[target.String()] {
			return fmt.Errorf("%s is named twice", target)
		}
		seen[target.String()] = true
	}
	return nil
}

// ReadOffer returns the valid Offer of an upgrade request.
func ReadOffer(r *http.Request) (offer Offer, err error) {
	if r.Header.Get("Upgrade") != upgradeProtocol {
		return offer, errors.New("this path is for kubectl slipway forward, and needs an HTTP/1.1 upgrade")
	}
	if err := json.Unmarshal([]byte(r.URL.Query().Get(offerParameter)), &offer); err != nil {
		return offer, fmt.Errorf("read the offer: %w", err)
	}
	if offer.ID == "" || len(offer.Targets) == 0 {
		return offer, errors.New("an offer needs an id and a target")
	}
	return offer, ValidateTargets(offer.Targets)
}

// http2Only returns the settings of both ends. The connection under them is already encrypted.
func http2Only() (*http.Protocols, *http.HTTP2Config) {
	protocols := &http.Protocols{}
	protocols.SetUnencryptedHTTP2(true)
	return protocols, &http.HTTP2Config{
		MaxConcurrentStreams: 2 * MaxConnections, // which leaves room for streams that are closing
		// A small window bounds the memory that a connection holds when its reader is stopped in a debugger.
		MaxReceiveBufferPerStream:     64 << 10,
		MaxReceiveBufferPerConnection: 4<<20 - 1,
		SendPingTimeout:               15 * time.Second,
		PingTimeout:                   15 * time.Second,
	}
}
