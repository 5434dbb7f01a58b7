package front

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"sync"

	"slipway.dev/slipway/pkg/front/internal/kcpauth"
	"slipway.dev/slipway/pkg/internal/pki"
	"slipway.dev/slipway/pkg/internal/state"
)

// followed is a value made from files, and made again when one of them has changed. If that fails,
// as while they are being replaced, the last value stays.
type followed[T any] struct {
	paths []string
	load  func() (*T, error)

	mu    sync.Mutex
	seen  []os.FileInfo
	value *T
}

func (f *followed[T]) get() (*T, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now, unchanged := make([]os.FileInfo, len(f.paths)), f.value != nil
	for i, path := range f.paths {
		now[i], _ = os.Stat(path) // load reports a missing file
		unchanged = unchanged && now[i] != nil && f.seen[i] != nil && os.SameFile(now[i], f.seen[i]) && now[i].ModTime().Equal(f.seen[i].ModTime())
	}
	if !unchanged {
		value, err := f.load()
		if err == nil {
			f.value, f.seen = value, now
		} else if f.value == nil {
			return nil, err
		}
	}
	return f.value, nil
}

// host is what the front makes of the provider's file.
type host struct {
	state.Host
	kcp  *kcpauth.KCP
	cert tls.Certificate
}

func followHost(dir state.Dir) *followed[host] {
	return &followed[host]{paths: []string{dir.HostFile()}, load: func() (*host, error) {
		file, err := state.Read[state.Host](dir.HostFile())
		if errors.Is(err, os.ErrNotExist) {
			return nil, errors.New("no provider has run on this state folder yet")
		} else if err != nil {
			return nil, err
		}
		h := &host{Host: *file}
		if h.kcp, err = kcpauth.NewKCP(file.KCP); err != nil {
			return nil, err
		}
		h.cert, err = file.CA.IssueTLS(pki.Leaf{Name: "slipway-front", Hosts: []string{file.PublicHost, state.DefaultDomain}})
		return h, err
	}}
}

// followCertificate returns nil if the operator gave no certificate.
func followCertificate(certFile, keyFile string) (*followed[tls.Certificate], error) {
	if certFile == "" && keyFile == "" {
		return nil, nil
	}
	if certFile == "" || keyFile == "" {
		return nil, errors.New("--tls-cert-file and --tls-private-key-file need each other")
	}
	f := &followed[tls.Certificate]{paths: []string{certFile, keyFile}, load: func() (*tls.Certificate, error) {
		cert, err := tls.LoadX509KeyPair(certFile, keyFile)
		return &cert, err
	}}
	if _, err := f.get(); err != nil {
		return nil, fmt.Errorf("--tls-cert-file and --tls-private-key-file: %w", err)
	}
	return f, nil
}

// certificate is the operator's, if there is one, for all but Slipway's own name.
func (f *front) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if f.operatorCert != nil && hello.ServerName != state.DefaultDomain {
		return f.operatorCert.get()
	}
	h, err := f.host.get()
	if err != nil {
		return nil, err
	}
	return &h.cert, nil
}

// Review implements kcpauth.Reviewer, on the kcp that the provider last named.
func (f *front) Review(ctx context.Context, token string, target kcpauth.Target) (kcpauth.Verdict, error) {
	h, err := f.host.get()
	if err != nil {
		return kcpauth.Verdict{}, err
	}
	return h.kcp.Review(ctx, token, target)
}

// isOperators reports whether a server name is the virtual apiserver's, whatever a tenant claims.
func (f *front) isOperators(name string) bool {
	if h, err := f.host.get(); err == nil && h.Reserves(name) {
		return true
	}
	if f.operatorCert == nil {
		return false
	}
	cert, err := f.operatorCert.get()
	return err == nil && cert.Leaf.VerifyHostname(name) == nil
}
