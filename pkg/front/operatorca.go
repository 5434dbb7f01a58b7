package front

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	certutil "k8s.io/client-go/util/cert"

	"slipway.dev/slipway/pkg/internal/files/atomicfile"
)

// operatorCAInterval is how soon a replaced --tls-cert-file shows in state.Dir.OperatorCAFile.
const operatorCAInterval = 5 * time.Second

// publishOperatorCA keeps state.Dir.OperatorCAFile up to date until ctx ends. A client that sends no cluster's server
// name gets the operator's certificate, so kubeconfigs have to trust its CA.
func (h *host) publishOperatorCA(ctx context.Context) {
	path := h.dir.OperatorCAFile()
	if h.operatorCert == nil {
		if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
			slog.Error("remove the CA of an earlier --tls-cert-file", "error", err)
		}
		return
	}
	var published *tls.Certificate
	wait.UntilWithContext(ctx, func(context.Context) {
		cert, _ := h.operatorCert.Get() // it has loaded once, so it cannot fail
		if cert == published {
			return
		}
		anchor, err := trustAnchor(cert)
		if old, _ := os.ReadFile(path); err == nil && !bytes.Equal(old, anchor) {
			err = atomicfile.Write(path, anchor)
		}
		if err != nil {
			slog.Error("publish the CA of --tls-cert-file", "error", err)
			return
		}
		published = cert
	}, operatorCAInterval)
}

// trustAnchor returns, in PEM, the root that the host trusts for a certificate. If it trusts none, that is the last
// certificate of the chain.
func trustAnchor(cert *tls.Certificate) ([]byte, error) {
	chain, err := x509.ParseCertificates(bytes.Join(cert.Certificate, nil))
	if err != nil {
		return nil, err
	}
	options := x509.VerifyOptions{Intermediates: x509.NewCertPool()}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	if verified, err := chain[0].Verify(options); err == nil {
		chain = verified[0]
	}
	return certutil.EncodeCertificates(chain[len(chain)-1])
}
