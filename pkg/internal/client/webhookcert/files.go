// Package webhookcert gives a webhook server on a user's machine a certificate, and makes a cluster trust it.
package webhookcert

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/client-go/util/cert"

	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/protocol/tunnel"
)

// These are the names of a kubernetes.io/tls Secret's keys, which controller-runtime expects too.
const (
	caFile   = "ca.crt"
	certFile = "tls.crt"
	keyFile  = "tls.key"
)

// caName tells this package's CAs from a user's own.
const caName = "slipway-forward"

// Ensure makes dir hold a certificate for the targets, and returns its CA in PEM. It keeps one that an earlier call has
// written if that is valid for them, so a server that has loaded it need not restart. It never replaces a user's own.
//
// The CA's key is not kept, so a cluster that trusts the CA trusts only this certificate.
func Ensure(dir string, targets []tunnel.Target) (caPEM []byte, err error) {
	hosts := hostsOf(targets)
	if err := checkNoForeignFiles(dir); err != nil {
		return nil, err
	}
	if caPEM, err := os.ReadFile(filepath.Join(dir, caFile)); err == nil && isValid(dir, caPEM, hosts) {
		return caPEM, nil
	}

	ca, err := pki.NewCA(caName)
	if err != nil {
		return nil, err
	}
	leaf, err := ca.Issue(pki.Leaf{Name: "webhook", Hosts: hosts})
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// The key goes last, so that the next call recognizes what an interrupted one has left.
	for _, file := range [][2]string{{caFile, ca.Cert}, {certFile, leaf.Cert}, {keyFile, leaf.Key}} {
		if err := os.WriteFile(filepath.Join(dir, file[0]), []byte(file[1]), 0o600); err != nil {
			return nil, err
		}
	}
	return []byte(ca.Cert), nil
}

func isOurs(c *x509.Certificate) bool { return c.Issuer.CommonName == caName }

// hostsOf returns the names that the apiserver verifies when it calls the targets.
func hostsOf(targets []tunnel.Target) []string {
	hosts := []string{tunnel.Localhost, "127.0.0.1", "::1"}
	for _, target := range targets {
		host := target.Host
		if target.IsService() {
			host = target.Service + "." + target.Namespace + ".svc"
		}
		if !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// checkNoForeignFiles fails if dir has one of the files, and Ensure did not write it.
func checkNoForeignFiles(dir string) error {
	// A key does not show who made it, so it goes by its certificate.
	for _, file := range [][2]string{{caFile, caFile}, {certFile, certFile}, {keyFile, certFile}} {
		path := filepath.Join(dir, file[0])
		if _, err := os.Lstat(path); errors.Is(err, os.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if certs, err := cert.CertsFromFile(filepath.Join(dir, file[1])); err != nil || !isOurs(certs[0]) {
			return fmt.Errorf("%s exists, and Slipway did not write it: move it, or choose another folder", path)
		}
	}
	return nil
}

func isValid(dir string, caPEM []byte, hosts []string) bool {
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, certFile), filepath.Join(dir, keyFile))
	if err != nil {
		return false
	}
	roots := pki.Pair{Cert: string(caPEM)}.Pool()
	return !slices.ContainsFunc(hosts, func(host string) bool {
		_, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host})
		return err != nil
	})
}
