// Package monitor is a host's endpoint for Prometheus and for health checks.
//
// A scrape wakes no cluster and asks kcp nothing. Keepers send what they count, and the totals stay here, so
// they outlast a sleep. A cluster has a fixed number of series, and nothing of a request becomes a label.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/relay"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/throttle"
)

const (
	// scrapeTimeout is below Prometheus's own, for a disk that hangs.
	scrapeTimeout = 8 * time.Second
	maxScrapes    = 4
)

// Provider is what only a provider that has started can tell.
type Provider struct {
	// KCP, Vault and Workers return what is wrong with each, without waiting.
	KCP, Vault, Workers func() error
	Capacity            state.Capacity
	Collectors          []prometheus.Collector
}

// Monitor serves a host's endpoint.
type Monitor struct {
	dir      state.Dir
	registry *prometheus.Registry
	front    front
	provider atomic.Pointer[Provider]
	url      string
}

// Start serves at address until ctx ends. The caller holds the provider's lock.
func Start(ctx context.Context, dir state.Dir, address string) (*Monitor, error) {
	l, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: give another --metrics-address", err)
	}
	m := &Monitor{dir: dir, registry: prometheus.NewRegistry(), front: newFront(dir), url: "http://" + l.Addr().String()}
	totals := newTotals(dir)
	m.registry.MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		totals, &clusters{dir: dir, totals: totals}, host{m},
	)
	if err := errors.Join(keeperlink.Collect(ctx, dir, totals.add), state.Write(dir.MetricsFile(), &state.Metrics{URL: m.url + "/metrics"})); err != nil {
		l.Close()
		return nil, err
	}

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.GathererFunc(m.gather), promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
		MaxRequestsInFlight: maxScrapes, Timeout: scrapeTimeout,
	}))
	mux.Handle("GET /livez", m.liveness())
	mux.Handle("GET /healthz", m.liveness())
	mux.Handle("GET /readyz", m.readiness())
	server := &http.Server{
		Handler: mux, ErrorLog: relay.Quiet, MaxHeaderBytes: throttle.MaxHeaderBytes,
		ReadTimeout: throttle.HandshakeTimeout, WriteTimeout: 4 * scrapeTimeout, IdleTimeout: 5 * time.Minute,
	}
	context.AfterFunc(ctx, func() { server.Close() })
	go func() {
		if err := server.Serve(l); ctx.Err() == nil {
			slog.Error("serve the metrics", "error", err)
		}
	}()
	slog.Info("serving metrics", "address", l.Addr().String())
	return m, nil
}

// Attach ends the provider's start. It is called once, and does nothing for a nil Monitor.
func (m *Monitor) Attach(p Provider) {
	if m != nil {
		m.registry.MustRegister(p.Collectors...)
		m.provider.Store(&p)
	}
}
