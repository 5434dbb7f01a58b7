// Package monitor is a host's endpoint for Prometheus and for health checks.
//
// A scrape wakes no cluster and makes no request to kcp. Keepers report their counts, and the totals are kept here, so
// they outlast a sleep. A cluster has a fixed number of series, and no part of a request becomes a label.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// scrapeTimeout is below Prometheus's default timeout. It ends a scrape of a disk that hangs.
	scrapeTimeout = 8 * time.Second
	maxScrapes    = 4
)

// Provider has the checks and metrics that exist only once the provider has started.
type Provider struct {
	// KCP, Vault and Workers are health checks that do not block.
	KCP, Vault, Workers func() error
	Capacity            state.Capacity
	Collectors          []prometheus.Collector
}

// Monitor serves a host's endpoint.
type Monitor struct {
	dir      state.Dir
	registry *prometheus.Registry
	provider atomic.Pointer[Provider]
	url      string
}

// Start serves the provider's own checks on a socket in the state folder, and the endpoint at address unless that is
// empty, until ctx ends. The caller holds the provider's lock.
func Start(ctx context.Context, dir state.Dir, address string) (*Monitor, error) {
	m := &Monitor{dir: dir, registry: prometheus.NewRegistry()}
	if err := os.RemoveAll(dir.MetricsFile()); err != nil {
		return nil, err
	}
	socket, err := fdpass.ListenStream(dir.HealthSocket())
	if err != nil {
		return nil, err
	}
	serve(ctx, socket, m.providerReadiness())
	if address == "" {
		return m, nil
	}
	return m, m.serveEndpoint(ctx, address)
}

func (m *Monitor) serveEndpoint(ctx context.Context, address string) error {
	l, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("%w: give another --metrics-address", err)
	}
	m.url = "http://" + l.Addr().String()
	reports := newReportCollector(m.dir)
	m.registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		reports,
		&clusterCollector{dir: m.dir, reports: reports},
		hostCollector{m},
	)
	if err := errors.Join(
		keeperlink.ServeReports(ctx, m.dir, reports.add),
		state.Write(m.dir.MetricsFile(), &state.Metrics{URL: m.url + "/metrics"}),
	); err != nil {
		l.Close()
		return err
	}

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.GathererFunc(m.gather), promhttp.HandlerOpts{
		ErrorHandling:       promhttp.ContinueOnError,
		ErrorLog:            slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
		MaxRequestsInFlight: maxScrapes,
		Timeout:             scrapeTimeout,
	}))
	mux.Handle("GET /livez", m.liveness())
	mux.Handle("GET /healthz", m.liveness())
	mux.Handle("GET /readyz", m.readiness())
	serve(ctx, l, mux)
	slog.Info("serving metrics", "address", l.Addr().String())
	return nil
}

func serve(ctx context.Context, l net.Listener, handler http.Handler) {
	server := &http.Server{
		Handler: handler, ErrorLog: relay.DiscardLog, MaxHeaderBytes: throttle.MaxHeaderBytes,
		ReadTimeout: throttle.HandshakeTimeout, WriteTimeout: 4 * scrapeTimeout, IdleTimeout: 5 * time.Minute,
	}
	context.AfterFunc(ctx, func() { server.Close() })
	go func() {
		if err := server.Serve(l); ctx.Err() == nil {
			slog.Error("serve the metrics and health checks", "address", l.Addr().String(), "error", err)
		}
	}()
}

// Attach is called once, when the provider has started.
func (m *Monitor) Attach(p Provider) {
	m.registry.MustRegister(p.Collectors...)
	m.provider.Store(&p)
}
