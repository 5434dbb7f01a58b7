package fleet

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

// link is a fleet's way into its cluster, through the keeper. The zero value is closed.
type link struct {
	id state.ID
	// scaler and cloud have the rights of those two users, and no more.
	scaler, cloud *coreclient.CoreV1Client
	objects       dynamic.Interface
	close         context.CancelFunc

	held    state.ID
	release context.CancelFunc
}

type asUser struct {
	http.RoundTripper
	name string
}

// endsLook is the key in the context of the one request that is not Partial.
type endsLook struct{}

func (u asUser) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	who := keeperlink.Caller{User: u.name, Address: netip.IPv6Loopback(), Own: true, Partial: r.Context().Value(endsLook{}) == nil}
	r.Header.Set(keeperlink.CallerHeader, who.Encode())
	return u.RoundTripper.RoundTrip(r)
}

// follow has the link open while the cluster answers. A change to a pod or a Node then brings a round.
func (l *link) follow(r *round) {
	if l.close != nil && (!r.answers() || r.Record.ID != l.id) {
		l.close()
		l.close = nil
	}
	if l.close != nil || !r.answers() {
		return
	}
	id, keepers, due := r.Record.ID, r.config.Keepers, r.due
	transport := &http.Transport{
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return keepers.DialVouched(ctx, id) },
		DisableCompression: true, IdleConnTimeout: 2 * lookInterval,
	}
	config := func(user string) *rest.Config {
		return &rest.Config{
			Host: "http://keeper", Transport: asUser{transport, user}, QPS: -1, WarningHandler: rest.NoWarnings{},
			ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf},
		}
	}
	scaler := config(keeperlink.ScalerUser)
	l.id, l.scaler, l.objects = id, coreclient.NewForConfigOrDie(scaler), dynamic.NewForConfigOrDie(scaler)
	l.cloud = coreclient.NewForConfigOrDie(config(keeperlink.CloudControllerUser))
	var ctx context.Context
	ctx, l.close = context.WithCancel(r.life)
	context.AfterFunc(ctx, transport.CloseIdleConnections)
	for _, name := range []string{"pods", "nodes"} {
		kind := metadata.NewForConfigOrDie(scaler).Resource(corev1.SchemeGroupVersion.WithResource(name))
		r.running.Go(func() {
			wait.UntilWithContext(ctx, func(ctx context.Context) {
				if changes, err := kind.Watch(ctx, metav1.ListOptions{}); err == nil { // a round reports what is wrong
					due.Ring() // for what was deleted between two watches
					for range changes.ResultChan() {
						due.Ring()
					}
				}
			}, time.Second)
		})
	}
}

// hold keeps the cluster awake, or no longer does.
func (l *link) hold(r *round, awake bool) {
	if l.release != nil && (!awake || r.Record.ID != l.held) {
		l.release()
		l.release = nil
	}
	if l.release != nil || !awake {
		return
	}
	var ctx context.Context
	id, keepers := r.Record.ID, r.config.Keepers
	ctx, l.release = context.WithCancel(r.life)
	l.held = id
	r.running.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) { _ = keepers.Hold(ctx, id) }, time.Second) // the Cluster's conditions say what is wrong
	})
}
