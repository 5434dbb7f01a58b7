package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/keeper/internal/latest"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
	"slipway.dev/slipway/pkg/keeper/internal/refreshgate"
	"slipway.dev/slipway/pkg/keeper/internal/upstream"
)

const offFormat = `this cluster is switched off: in its workspace, run ` +
	`kubectl patch cluster %s --type merge -p '{"spec":{"power":"Auto"}}'`

// router publishes where requests go. Any goroutine may read it.
type router struct {
	// route is for the requests that come through the proxy.
	route *latest.Value[upstream.Route]
	// internal is for the keeper's own requests, which wait while it is nil. It is set before route, because a new
	// cluster has to be set up before it serves its users.
	internal *latest.Value[*upstream.Upstream]
	// client sends requests to internal, as the keeper.
	client managed.Clients
	// overdue holds back reads of the Secrets that were overdue at the boot. It is nil once they have been refreshed.
	overdue atomic.Pointer[refreshgate.Gate]
}

func newRouter() *router {
	r := &router{route: latest.New(upstream.Route{}), internal: latest.New[*upstream.Upstream](nil)}
	r.client = managed.NewClients(keeperRESTConfig(r))
	return r
}

// routeTo sends new requests to a slot.
func (r *router) routeTo(s *slot) {
	r.route.Set(upstream.Route{
		Upstream:           s.upstream,
		CertificatesExpire: s.startTime.Add(cmp.Or(s.cluster.CertificateLifetime, pki.DefaultLifetime)),
	})
}

// wake wakes the cluster, if it sleeps.
func (r *router) wake(cause string) {
	if route := r.route.Load(); route.Asleep() {
		route.Wake(cause)
	}
}

// hold makes new requests wait for the next route.
func (r *router) hold() { r.route.Set(upstream.Route{}) }

// refuse makes new and waiting requests fail with a 503.
func (r *router) refuse(message string) {
	r.route.Set(upstream.Route{Refusal: apierrors.NewServiceUnavailable(message)})
}

// routeStopped publishes the route of a cluster that has no control plane. Requests are refused if it is moving or
// off, and otherwise wake it.
func (r *router) routeStopped(cluster *state.Cluster, off bool) {
	switch {
	case cluster.Lifecycle == state.Moving:
		r.route.Set(upstream.Route{Refusal: upstream.ErrMoving})
	case off:
		r.refuse(fmt.Sprintf(offFormat, cluster.Owner.Name))
	case !r.route.Load().Asleep(): // replacing such a route would lose a wake that it has received
		woken, wake := context.WithCancelCause(context.Background())
		r.route.Set(upstream.Route{Wake: func(cause string) { wake(errors.New(cause)) }, Woken: woken})
	}
}

// untilWoken returns a context that is done once the current route has been asked to wake the cluster.
func (r *router) untilWoken() context.Context {
	return cmp.Or(r.route.Load().Woken, context.Background())
}

// RoundTrip sends one of the keeper's own requests, whose identity headers the apiserver believes. It waits while there
// is no slot.
func (r *router) RoundTrip(req *http.Request) (*http.Response, error) {
	acquired, err := r.internal.Await(req.Context(), (*upstream.Upstream).Acquire)
	if err != nil {
		return nil, err
	}
	resp, err := trustedTransport(acquired).RoundTrip(req)
	if err != nil {
		acquired.Release()
		return nil, err
	}
	resp.Body = releasingBody{resp.Body, sync.OnceFunc(acquired.Release)}
	return resp, nil
}

// releasingBody calls release when it is closed.
type releasingBody struct {
	io.ReadCloser
	release func()
}

func (b releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}

func trustedTransport(u *upstream.Upstream) http.RoundTripper {
	return &upstream.Transport{Upstream: u, TrustHeaders: true}
}

// keeperRESTConfig returns the settings of a client that acts as the keeper. The apiserver must believe the
// identity headers of the requests that base sends.
func keeperRESTConfig(base http.RoundTripper) *rest.Config {
	return &rest.Config{
		Host:           "https://slot",
		QPS:            -1,
		WarningHandler: rest.NoWarnings{},
		Transport:      transport.NewAuthProxyRoundTripper(k3s.KeeperUser, "", []string{"system:masters"}, nil, base),
	}
}

// connectForWatches opens the connection that the keeper's watches share. Otherwise each of those that start at the
// same moment would dial its own, at the cost of a TLS handshake. If it fails, they still do.
func connectForWatches(ctx context.Context, u *upstream.Upstream) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	namespaces := managed.NewClients(keeperRESTConfig(trustedTransport(u))).Metadata.
		Resource(corev1.SchemeGroupVersion.WithResource("namespaces"))
	if watch, err := namespaces.Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=default"}); err == nil {
		watch.Stop()
	}
}
