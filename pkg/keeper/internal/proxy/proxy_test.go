package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/files/logfile"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
	"slipway.dev/slipway/pkg/keeper/internal/activity"
	"slipway.dev/slipway/pkg/keeper/internal/conntrack"
	"slipway.dev/slipway/pkg/keeper/internal/forwards"
	"slipway.dev/slipway/pkg/keeper/internal/images"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
	"slipway.dev/slipway/pkg/keeper/internal/metrics"
	"slipway.dev/slipway/pkg/keeper/internal/tokencheck"
	"slipway.dev/slipway/pkg/keeper/internal/upstream"
)

// fakeAPI is a slot's apiserver. By default, it hands each request to the test, and answers 200.
type fakeAPI struct {
	server   *httptest.Server
	requests chan *http.Request
	// intercept, if set, serves every request in place of the default.
	intercept        atomic.Pointer[http.HandlerFunc]
	dialedSupervisor atomic.Bool
}

func newFakeAPI(t *testing.T) *fakeAPI {
	api := &fakeAPI{requests: make(chan *http.Request, 1)}
	api.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if handler := api.intercept.Load(); handler != nil {
			handler.ServeHTTP(w, r)
			return
		}
		api.requests <- r
		if r.URL.Query().Has("block") {
			<-r.Context().Done()
		}
	}))
	api.server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert, NextProtos: []string{"h2", "http/1.1"}}
	api.server.StartTLS()
	t.Cleanup(api.server.Close)
	return api
}

func (f *fakeAPI) DialAPI(ctx context.Context, network, _ string) (net.Conn, error) {
	return (&net.Dialer{}).DialContext(ctx, network, f.server.Listener.Addr().String())
}

func (f *fakeAPI) DialSupervisor(ctx context.Context, network, address string) (net.Conn, error) {
	f.dialedSupervisor.Store(true)
	return f.DialAPI(ctx, network, address)
}

func (f *fakeAPI) TLS(trustHeaders bool) *tls.Config {
	config := &tls.Config{InsecureSkipVerify: true}
	if trustHeaders {
		config.Certificates = f.server.TLS.Certificates
	}
	return config
}

// fakeLifecycle publishes whatever a test sets.
type fakeLifecycle struct {
	route    *latest.Value[upstream.Route]
	store    fakeMeter
	sleepErr error
}

type fakeMeter struct {
	usage   datastore.Usage
	amounts map[string]datastore.Amount
}

func (m fakeMeter) Usage() datastore.Usage                    { return m.usage }
func (m fakeMeter) AmountOf(resource string) datastore.Amount { return m.amounts[resource] }

var testKeys = sync.OnceValues(func() (*state.Keys, error) { return state.NewKeys("id") })

func (f *fakeLifecycle) Route() (upstream.Route, <-chan struct{}) { return f.route.Get() }
func (f *fakeLifecycle) Keys() (*state.Keys, error)               { return testKeys() }
func (f *fakeLifecycle) Datastore() datastore.Meter               { return f.store }
func (f *fakeLifecycle) Sleep(context.Context, bool) error        { return f.sleepErr }

func (f *fakeLifecycle) HoldOverdueSecrets(next http.RoundTripper) http.RoundTripper { return next }

// fixture is a proxy whose route leads to a fakeAPI. The certificate "good" is valid, and "old" has expired.
type fixture struct {
	proxy     *Proxy
	api       *fakeAPI
	upstream  *upstream.Upstream
	lifecycle *fakeLifecycle
	activity  *activity.Tracker
	cluster   *state.Cluster
}

func newFixture(t *testing.T) *fixture {
	host, err := state.Open(t.TempDir())
	require.NoError(t, err)
	log := logfile.New(filepath.Join(t.TempDir(), "audit.log"), logfile.Retention{MaxSizeMB: 1})
	t.Cleanup(func() { log.Close() })
	fmt.Fprint(log, "first\nsecond\n")

	f := &fixture{api: newFakeAPI(t), activity: activity.NewTracker(state.Use{})}
	f.upstream = upstream.New(f.api)
	t.Cleanup(f.upstream.Close)
	f.lifecycle = &fakeLifecycle{route: latest.New(upstream.Route{Upstream: f.upstream})}
	f.cluster = &state.Cluster{ID: state.NewID(), AdminCertificates: []state.Credential{
		newCredential("good", time.Now().Add(time.Hour)),
		newCredential("old", time.Now()),
	}}
	f.proxy = New(&Config{
		Host:      host,
		Desired:   func() *state.Cluster { return f.cluster },
		Lifecycle: f.lifecycle,
		Activity:  f.activity,
		Conns:     conntrack.NewTracker(),
		Metrics:   metrics.NewRecorder(host, f.cluster.ID),
		Forwards:  forwards.NewRegistry(),
		Images:    &images.Store{Dir: t.TempDir()},
		Tokens:    &tokencheck.Checker{},
		Logs:      map[string]*logfile.Log{v1alpha1.AuditLogPath: log},
	})
	f.proxy.Configure(f.cluster)
	return f
}

func newCertificate(serial string) *x509.Certificate { return &x509.Certificate{Raw: []byte(serial)} }

func newCredential(serial string, expires time.Time) state.Credential {
	return state.Credential{
		Fingerprint: pki.FingerprintOf(newCertificate(serial)),
		User:        "user-" + serial,
		Groups:      []string{"a", "b"},
		Expires:     expires,
	}
}

// These are callers on the AuthProxy entrypoint. Their address is that of every request from newRequest.
var (
	clientAddr = netip.MustParseAddr("192.0.2.1")
	user       = keeperlink.Caller{User: "user", Address: clientAddr}
	admin      = keeperlink.Caller{User: "admin", Groups: []string{v1alpha1.RoleAdmin.Group()}, Address: clientAddr}
	provider   = keeperlink.Caller{User: keeperlink.ScalerUser, IsProvider: true}
)

// otherRanges does not contain clientAddr.
var otherRanges = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}

func newRequest(method, target string) *http.Request {
	r := httptest.NewRequestWithContext(context.Background(), http.MethodGet, "https://cluster"+target, nil)
	r.Method = method
	return r
}

func withCertificate(r *http.Request, serial string) *http.Request {
	r.TLS.PeerCertificates = []*x509.Certificate{newCertificate(serial)}
	return r
}

func withCaller(r *http.Request, caller keeperlink.Caller) *http.Request {
	r.Header.Set(relay.CallerHeader, caller.Encode())
	return r
}

// serve runs a request through an entrypoint's handler chain.
func serve(e *Entrypoint, r *http.Request) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	e.NewServer().Handler.ServeHTTP(response, r)
	return response
}

func (f *fixture) get(caller keeperlink.Caller, target string) *httptest.ResponseRecorder {
	return serve(f.proxy.AuthProxy, withCaller(newRequest(http.MethodGet, target), caller))
}

// startBlocked sends a request that the apiserver never answers. When the request has arrived there, it returns a
// function that waits until both the proxy and the apiserver have seen it end.
func (f *fixture) startBlocked(e *Entrypoint, r *http.Request) (waitForEnd func()) {
	r.URL.RawQuery = "block"
	var client sync.WaitGroup
	client.Go(func() { serve(e, r) })
	arrived := <-f.api.requests
	return func() {
		client.Wait()
		<-arrived.Context().Done()
	}
}
