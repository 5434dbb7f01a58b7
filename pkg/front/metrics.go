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

// outcome is what has become of a connection.
type outcome int

const (
	passed outcome = iota
	carried
	servedVirtual
	servedPeer
	unknownCluster
	passFailed
	noHello
	overLimit
)

var outcomes = [...]string{
	passed: "passed", carried: "carried", servedVirtual: "virtual", servedPeer: "peer",
	unknownCluster: "unknown_cluster", passFailed: "failed", noHello: "no_hello", overLimit: "over_limit",
}

// meter counts by nothing that a client chooses.
type meter struct {
	registry    *prometheus.Registry
	connections [len(outcomes)]prometheus.Counter
	requests    [len(httpmetrics.Labels)]prometheus.Counter
}

func newMeter(certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)) *meter {
	m := &meter{registry: prometheus.NewRegistry()}
	connections := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "slipway_front_connections_total", Help: "Connections to the shared port and the node ports, by what became of them.",
	}, []string{"outcome"})
	for i, name := range outcomes {
		m.connections[i] = connections.WithLabelValues(name)
	}
	requests := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "slipway_front_requests_total", Help: "Requests to the virtual apiserver and the vaults, those that reach no keeper included.",
	}, []string{"answer"})
	for i, name := range httpmetrics.Labels {
		m.requests[i] = requests.WithLabelValues(name)
	}
	m.registry.MustRegister(connections, requests, expiry(certificate), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{Namespace: "slipway_front"}))
	return m
}

func (m *meter) connection(o outcome) { m.connections[o].Inc() }

// Count implements httpmetrics.Counter.
func (m *meter) Count(class httpmetrics.Class, _ time.Duration) { m.requests[class].Inc() }

// serve answers the provider, which shows these among the host's metrics, until ctx ends.
func (m *meter) serve(ctx context.Context, dir state.Dir) error {
	l, err := fdpass.ListenStream(dir.FrontMetricsSocket())
	if err != nil {
		return err
	}
	server := &http.Server{Handler: promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}), ReadHeaderTimeout: throttle.HandshakeTimeout, ErrorLog: relay.DiscardLog}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(l); ctx.Err() == nil {
		return err
	}
	return nil
}

// expiry collects when the virtual apiserver's certificate expires. It has no sample until there is a certificate.
type expiry func(*tls.ClientHelloInfo) (*tls.Certificate, error)

var expiryDesc = prometheus.NewDesc("slipway_front_certificate_expiry_timestamp_seconds", "When the certificate at status.URL expires.", nil, nil)

func (expiry) Describe(descs chan<- *prometheus.Desc) { descs <- expiryDesc }

func (e expiry) Collect(metrics chan<- prometheus.Metric) {
	if cert, err := e(&tls.ClientHelloInfo{}); err == nil {
		metrics <- prometheus.MustNewConstMetric(expiryDesc, prometheus.GaugeValue, float64(cert.Leaf.NotAfter.Unix()))
	}
}
