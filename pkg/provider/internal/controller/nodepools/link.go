package nodepools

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
	"k8s.io/apimachinery/pkg/watch"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

// keepers is the part of keeperlink.Client that a link needs.
type keepers interface {
	DialAuthProxy(ctx context.Context, id state.ID) (net.Conn, error)
	KeepAwake(ctx context.Context, id state.ID) error
	Scaled(ctx context.Context, id state.ID, revision int64) (asleep bool, err error)
}

// link is a fleet's way into its cluster, through the keeper. The zero value is closed.
type link struct {
	id state.ID
	// scaler and cloud have the rights of those two users, and no more.
	scaler, cloud *coreclient.CoreV1Client
	// scaled sends the keeper an OpScaled.
	scaled  func(ctx context.Context, revision int64) (asleep bool, err error)
	close   context.CancelFunc
	volumes volumeFreshness

	held    state.ID
	release context.CancelFunc
}

type asUser struct {
	http.RoundTripper
	name string
}

func (u asUser) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	who := keeperlink.Caller{User: u.name, Address: netip.IPv6Loopback(), IsProvider: true}
	r.Header.Set(relay.CallerHeader, who.Encode())
	return u.RoundTripper.RoundTrip(r)
}

// connect makes the link's clients, and returns one for watches.
func (l *link) connect(host string, transport http.RoundTripper) metadata.Interface {
	config := func(user string) *rest.Config {
		return &rest.Config{
			Host: host, Transport: asUser{limitAnswers{transport}, user}, QPS: -1, WarningHandler: rest.NoWarnings{},
			ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf},
		}
	}
	l.scaler = coreclient.NewForConfigOrDie(config(keeperlink.ScalerUser))
	l.cloud = coreclient.NewForConfigOrDie(config(keeperlink.CloudControllerUser))
	return metadata.NewForConfigOrDie(config(keeperlink.ScalerUser))
}

// follow has the link open while the cluster answers. A change to a pod, a Node or a volume then brings a round.
func (l *link) follow(r *round) {
	if !r.answers() && !r.isOff() {
		l.volumes.forgetRead() // the cluster may take writes that no watch shows
	}
	if l.close != nil && (!r.answers() || r.Record.ID != l.id) {
		l.close()
		l.close = nil
	}
	if l.close != nil || !r.answers() {
		return
	}
	id, keepers, due := r.Record.ID, r.keepers, r.due
	transport := &http.Transport{
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return keepers.DialAuthProxy(ctx, id) },
		DisableCompression: true, IdleConnTimeout: 2 * lookInterval,
	}
	watcher := l.connect("http://keeper", transport)
	l.id = id
	l.scaled = func(ctx context.Context, revision int64) (bool, error) { return keepers.Scaled(ctx, id, revision) }
	var ctx context.Context
	ctx, l.close = context.WithCancel(r.life)
	context.AfterFunc(ctx, transport.CloseIdleConnections)
	for name, ofVolumes := range map[string]bool{
		"pods": false, "nodes": false, "persistentvolumes": true, "persistentvolumeclaims": true,
	} {
		kind := watcher.Resource(corev1.SchemeGroupVersion.WithResource(name))
		r.running.Go(func() {
			wait.UntilWithContext(ctx, func(ctx context.Context) {
				if changes, err := kind.Watch(ctx, metav1.ListOptions{}); err == nil { // a round reports what is wrong
					due.Fire() // for what was deleted between two watches
					for change := range changes.ResultChan() {
						if ofVolumes && change.Type != watch.Error {
							l.volumes.changes.Add(1)
						}
						due.Fire()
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
	id, keepers := r.Record.ID, r.keepers
	ctx, l.release = context.WithCancel(r.life)
	l.held = id
	r.running.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) { _ = keepers.KeepAwake(ctx, id) }, time.Second) // the Cluster's conditions say what is wrong
	})
}
