package front

import (
	"context"
	"crypto/tls"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"slipway.dev/slipway/pkg/internal/network/httpmetrics"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/state"
)

// outcome says what the router did with a connection.
type outcome int

const (
	outcomePassed outcome = iota
	outcomeProxied
	outcomeVirtual
	outcomePeer
	outcomeUnknownCluster
	outcomeFailed
	outcomeNoHello
	outcomeOverLimit
)

var outcomeLabels = [...]string{
	outcomePassed:         "passed",
	outcomeProxied:        "carried",
	outcomeVirtual:        "virtual",
	outcomePeer:           "peer",
	outcomeUnknownCluster: "unknown_cluster",
	outcomeFailed:         "failed",
	outcomeNoHello:        "no_hello",
	outcomeOverLimit:      "over_limit",
}

// metrics are the front's metrics. No label has a value that a client chooses.
type metrics struct {
	registry    *prometheus.Registry
	connections []prometheus.Counter // by outcome
	requests    []prometheus.Counter // by httpmetrics.Class
}

func newMetrics(host *host) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		certExpiryCollector{host},
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{Namespace: "slipway_front"}),
	)
	// Each counter is looked up once, here, and not for every connection or request.
	counters := func(name, help, label string, values []string) (all []prometheus.Counter) {
		vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
		registry.MustRegister(vec)
		for _, value := range values {
			all = append(all, vec.WithLabelValues(value))
		}
		return all
	}
	return &metrics{
		registry: registry,
		connections: counters("slipway_front_connections_total",
			"Connections to the shared port and the node ports, by what became of them.",
			"outcome", outcomeLabels[:]),
		requests: counters("slipway_front_requests_total",
			"Requests to the virtual apiserver and the vaults, those that reach no keeper included.",
			"answer", httpmetrics.Labels[:]),
	}
}

func (m *metrics) countConn(o outcome) { m.connections[o].Inc() }

// Count implements httpmetrics.Counter.
func (m *metrics) Count(class httpmetrics.Class, _ time.Duration) { m.requests[class].Inc() }

// serve serves the metrics on a Unix socket until ctx ends. The provider merges them into the host's metrics.
func (m *metrics) serve(ctx context.Context, dir state.Dir) error {
	l, err := fdpass.ListenStream(dir.FrontMetricsSocket())
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:           promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}),
		ReadHeaderTimeout: throttle.HandshakeTimeout,
		ErrorLog:          relay.DiscardLog,
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(l); ctx.Err() == nil {
		return err
	}
	return nil
}

// certExpiryCollector reports when the virtual apiserver's certificate expires. It has no sample until there is a
// certificate.
type certExpiryCollector struct{ host *host }

var certExpiryDesc = prometheus.NewDesc("slipway_front_certificate_expiry_timestamp_seconds",
	"When the certificate at status.URL expires.", nil, nil)

func (certExpiryCollector) Describe(descs chan<- *prometheus.Desc) { descs <- certExpiryDesc }

func (c certExpiryCollector) Collect(samples chan<- prometheus.Metric) {
	if cert, err := c.host.certificate(&tls.ClientHelloInfo{}); err == nil {
		expiry := float64(cert.Leaf.NotAfter.Unix())
		samples <- prometheus.MustNewConstMetric(certExpiryDesc, prometheus.GaugeValue, expiry)
	}
}
