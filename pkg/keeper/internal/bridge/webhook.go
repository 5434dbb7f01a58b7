package bridge

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"net/url"
	"time"

	"slipway.dev/slipway/pkg/internal/network/connlistener"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
)

const (
	// maxBody fits an AdmissionReview that has the old and the new version of an object of the largest size.
	maxBody = 7 << 20
	// webhookRetryInterval is how often a starting webhook is tried. It does not announce that it listens.
	webhookRetryInterval = 10 * time.Millisecond
)

// webhookProxy takes the apiserver's calls to ESO's webhook. It terminates their TLS, so that a call can wait for the
// webhook to start, and be repeated if the webhook is killed.
type webhookProxy struct {
	desired  *latest.Value[*state.Cluster]
	demand   *demand
	listener *connlistener.Listener
	// backend connects to the running webhook. It is nil while none runs.
	backend *latest.Value[*http.Transport]
}

// serve returns when ctx ends.
func (p *webhookProxy) serve(ctx context.Context, ca pki.Pair) error {
	cert, err := ca.IssueTLS(pki.Leaf{Name: "slipway-keeper", Hosts: []string{eso.WebhookHost}})
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { p.listener.Close() })()
	serveHTTP(p.listener, &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS13}, p)
	return nil
}

func (p *webhookProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if secrets := p.desired.Load().Secrets; !secrets.Enabled || secrets.ESO == (state.ESO{}) {
		http.Error(w, "Slipway's External Secrets is off", http.StatusServiceUnavailable)
		return
	}
	review, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	p.demand.addCalls(1)
	defer p.demand.addCalls(-1)

	// The webhook has no side effects, so a call can be repeated until the apiserver gives up.
	for {
		if response, status, err := p.call(r.Context(), r.URL.Path, review); err == nil {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
			_, _ = w.Write(response) //nolint:gosec // JSON, for an apiserver that may have given up
			return
		}
		if !backoff.Sleep(r.Context(), webhookRetryInterval) {
			return
		}
	}
}

// call waits until the webhook has been started, and sends it an AdmissionReview.
func (p *webhookProxy) call(ctx context.Context, path string, review []byte) (response []byte, status int, err error) {
	backend, err := p.backend.Await(ctx, func(t *http.Transport) bool { return t != nil })
	if err != nil {
		return nil, 0, err
	}
	target := url.URL{Scheme: "https", Host: "localhost", Path: path}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(review))
	if err != nil {
		return nil, 0, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := backend.RoundTrip(req)
	if err != nil {
		return nil, 0, err
	}
	defer resp.Body.Close()
	response, err = io.ReadAll(io.LimitReader(resp.Body, maxBody))
	return response, resp.StatusCode, err
}
