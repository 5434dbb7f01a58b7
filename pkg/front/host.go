package front

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"strings"

	"slipway.dev/slipway/pkg/front/internal/kcpauth"
	"slipway.dev/slipway/pkg/internal/files/filecache"
	"slipway.dev/slipway/pkg/internal/files/textfile"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/protocol/ownership"
	"slipway.dev/slipway/pkg/internal/protocol/peer"
	"slipway.dev/slipway/pkg/internal/state"
)

// host gives the front its host's settings, peers and certificates. The provider writes the files, and the front
// reloads them when they change.
type host struct {
	dir    state.Dir
	config *filecache.Value[hostConfig]
	peers  *filecache.Value[state.Peers]
	// operatorCert is nil without --tls-cert-file.
	operatorCert *filecache.Value[tls.Certificate]
	issuedCert   pki.RenewingCert
}

// hostConfig holds the host's settings, and the clients that are built from them.
type hostConfig struct {
	*state.Host
	kcp *kcpauth.Client
	// identity is nil unless the installation has several hosts.
	identity *peer.Identity
}

func newHost(dir state.Dir, operatorCert *filecache.Value[tls.Certificate]) *host {
	peersFile := dir.Routes().PeersFile()
	readPeers := func() (*state.Peers, error) { return state.Read[state.Peers](peersFile) }
	return &host{
		dir:          dir,
		config:       filecache.New(func() (*hostConfig, error) { return readHostConfig(dir) }, dir.HostFile()),
		peers:        filecache.New(readPeers, peersFile),
		operatorCert: operatorCert,
	}
}

func readHostConfig(dir state.Dir) (*hostConfig, error) {
	file, err := state.Read[state.Host](dir.HostFile())
	if errors.Is(err, os.ErrNotExist) {
		return nil, errors.New("no provider has run on this state folder yet")
	}
	if err != nil {
		return nil, err
	}
	config := &hostConfig{Host: file}
	config.kcp, err = kcpauth.NewClient(file.KCP)
	if err == nil && file.PeerAddress != "" {
		config.identity, err = peer.NewIdentity(file)
	}
	return config, err
}

// loadOperatorCert returns nil if the operator gave no certificate.
func loadOperatorCert(certFile, keyFile string) (*filecache.Value[tls.Certificate], error) {
	if certFile == "" && keyFile == "" {
		return nil, nil
	}
	if certFile == "" || keyFile == "" {
		return nil, errors.New("--tls-cert-file and --tls-private-key-file must be given together")
	}
	cached := filecache.New(func() (*tls.Certificate, error) {
		certPEM, certErr := textfile.Read(certFile)
		keyPEM, keyErr := textfile.Read(keyFile)
		if err := errors.Join(certErr, keyErr); err != nil {
			return nil, err
		}
		cert, err := tls.X509KeyPair([]byte(certPEM), []byte(keyPEM))
		return &cert, err
	}, certFile, keyFile)
	if _, err := cached.Get(); err != nil {
		return nil, fmt.Errorf("--tls-cert-file and --tls-private-key-file: %w", err)
	}
	return cached, nil
}

// certificate returns the virtual apiserver's certificate. Slipway's own server name always gets the one from the
// host's CA. Any other name gets the operator's, if there is one.
func (h *host) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if h.operatorCert != nil && hello.ServerName != state.DefaultDomain {
		return h.operatorCert.Get()
	}
	config, err := h.config.Get()
	if err != nil {
		return nil, err
	}
	names := []string{config.PublicHost, state.DefaultDomain}
	return h.issuedCert.Get(config.CA, "slipway-front", names, config.CertificateLifetime)
}

// webhookToken returns the token in the URLs of the admission webhooks.
func (h *host) webhookToken() (string, error) {
	config, err := h.config.Get()
	if err != nil {
		return "", err
	}
	return ownership.URLToken(config.Host), nil
}

// Review implements kcpauth.Reviewer, with the kcp that the provider currently uses.
func (h *host) Review(ctx context.Context, token string, target kcpauth.Target) (kcpauth.Access, error) {
	config, err := h.config.Get()
	if err != nil {
		return kcpauth.Access{}, err
	}
	return config.kcp.Review(ctx, token, target)
}

// clusterForServerName returns the cluster that a server name selects on the direct route, if it selects one.
func (h *host) clusterForServerName(name string) (state.ID, bool) {
	label, domain, _ := strings.Cut(name, ".")
	if id, err := state.ParseID(label); err == nil {
		if domain == state.DefaultDomain {
			return id, true
		}
		config, err := h.config.Get()
		if err == nil && domain != "" && domain == config.Domain && name != config.PublicHost {
			return id, true
		}
	}
	// A name with an underscore is a state.ObjectName. Routing by it would reveal whether the Cluster exists.
	if name == "" || strings.Contains(name, "_") || h.isReserved(name) {
		return "", false
	}
	id, err := h.dir.Routes().Resolve(state.Name(name))
	return id, err == nil
}

// isReserved reports whether a server name belongs to the virtual apiserver, even if a tenant lists it in tlsSANs.
func (h *host) isReserved(name string) bool {
	if config, err := h.config.Get(); err == nil && config.IsReservedName(name) {
		return true
	}
	if h.operatorCert == nil {
		return false
	}
	cert, err := h.operatorCert.Get()
	return err == nil && cert.Leaf.VerifyHostname(name) == nil
}
