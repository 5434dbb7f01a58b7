package front

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"

	"slipway.dev/slipway/pkg/front/internal/kcpauth"
	"slipway.dev/slipway/pkg/internal/files/filecache"
	"slipway.dev/slipway/pkg/internal/files/textfile"
	"slipway.dev/slipway/pkg/internal/protocol/peer"
	"slipway.dev/slipway/pkg/internal/state"
)

// host is what the front makes of the provider's file.
type host struct {
	state.Host
	kcp *kcpauth.KCP
	// identity is nil on a lone host.
	identity *peer.Identity
}

func followHost(dir state.Dir) *filecache.Value[host] {
	return filecache.New(func() (*host, error) {
		file, err := state.Read[state.Host](dir.HostFile())
		if errors.Is(err, os.ErrNotExist) {
			return nil, errors.New("no provider has run on this state folder yet")
		} else if err != nil {
			return nil, err
		}
		h := &host{Host: *file}
		if h.kcp, err = kcpauth.NewKCP(file.KCP); err == nil && file.PeerAddress != "" {
			h.identity, err = peer.NewIdentity(file)
		}
		return h, err
	}, dir.HostFile())
}

// followCertificate returns nil if the operator gave no certificate.
func followCertificate(certFile, keyFile string) (*filecache.Value[tls.Certificate], error) {
	if certFile == "" && keyFile == "" {
		return nil, nil
	}
	if certFile == "" || keyFile == "" {
		return nil, errors.New("--tls-cert-file and --tls-private-key-file need each other")
	}
	f := filecache.New(func() (*tls.Certificate, error) {
		certPEM, certErr := textfile.Read(certFile)
		keyPEM, keyErr := textfile.Read(keyFile)
		if err := errors.Join(certErr, keyErr); err != nil {
			return nil, err
		}
		cert, err := tls.X509KeyPair([]byte(certPEM), []byte(keyPEM))
		return &cert, err
	}, certFile, keyFile)
	if _, err := f.Get(); err != nil {
		return nil, fmt.Errorf("--tls-cert-file and --tls-private-key-file: %w", err)
	}
	return f, nil
}

// certificate is the operator's, if there is one, for all but Slipway's own name.
func (f *front) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if f.operatorCert != nil && hello.ServerName != state.DefaultDomain {
		return f.operatorCert.Get()
	}
	h, err := f.host.Get()
	if err != nil {
		return nil, err
	}
	return f.serving.Get(h.CA, "slipway-front", []string{h.PublicHost, state.DefaultDomain}, h.CertificateLifetime)
}

// Review implements kcpauth.Reviewer, on the kcp that the provider last named.
func (f *front) Review(ctx context.Context, token string, target kcpauth.Target) (kcpauth.Verdict, error) {
	h, err := f.host.Get()
	if err != nil {
		return kcpauth.Verdict{}, err
	}
	return h.kcp.Review(ctx, token, target)
}

// isOperators reports whether a server name is the virtual apiserver's, whatever a tenant claims.
func (f *front) isOperators(name string) bool {
	if h, err := f.host.Get(); err == nil && h.Reserves(name) {
		return true
	}
	if f.operatorCert == nil {
		return false
	}
	cert, err := f.operatorCert.Get()
	return err == nil && cert.Leaf.VerifyHostname(name) == nil
}
