package bridge

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/secrets/eso"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// maxReview holds an object of the largest size, and its old self.
	maxReview = 7 << 20
	// listenPoll is how often a starting webhook is tried: it does not announce that it listens.
	listenPoll = 10 * time.Millisecond
)

// Local returns the address, and the taker, of the apiserver's connections to the webhook.
func (b *Bridge) Local() map[string]func(net.Conn) {
	return map[string]func(net.Conn){eso.WebhookHost + ":443": b.calls.Deliver}
}

// serveWebhook ends the apiserver's TLS itself, so that a call can wait for the webhook to start, and
// outlast one that is killed.
func (b *Bridge) serveWebhook(ctx context.Context, ca pki.Pair) error {
	cert, err := ca.IssueTLS(pki.Leaf{Name: "slipway-keeper", Hosts: []string{eso.WebhookHost}})
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { b.calls.Close() })()
	serve(b.calls, &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS13}, http.HandlerFunc(b.review))
	return nil
}

func (b *Bridge) review(w http.ResponseWriter, r *http.Request) {
	if cluster, _ := b.config.Desired.Get(); !cluster.Secrets.Enabled || cluster.Secrets.ESO == (state.ESO{}) {
		http.Error(w, "Slipway's External Secrets is off", http.StatusServiceUnavailable)
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxReview))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	defer b.demand.call()()
	for ctx := r.Context(); ; {
		webhook, err := b.webhook.Await(ctx, func(t *http.Transport) bool { return t != nil })
		if err != nil {
			return
		}
		if answer, status, err := ask(ctx, webhook, r.URL.Path, body); err == nil {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
			_, _ = w.Write(answer) //nolint:gosec // JSON, for an apiserver that may have given up
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(listenPoll):
		}
	}
}

// ask can be repeated: the webhook has no side effects.
func ask(ctx context.Context, webhook http.RoundTripper, path string, review []byte) (answer []byte, status int, err error) {
	target := url.URL{Scheme: "https", Host: "localhost", Path: path}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(review))
	if err != nil {
		return nil, 0, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := webhook.RoundTrip(req)
	if err != nil {
		return nil, 0, err
	}
	defer resp.Body.Close()
	answer, err = io.ReadAll(io.LimitReader(resp.Body, maxReview))
	return answer, resp.StatusCode, err
}
