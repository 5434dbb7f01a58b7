package forwards

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/protocol/tunnel"
	"slipway.dev/slipway/pkg/keeper/internal/managed"
	"slipway.dev/slipway/pkg/keeper/internal/metawatch"
)

// freeAddress returns an endpoint address that no route has. It starts from a hash of the Target, so that the
// EndpointSlice of an earlier tunnel for the same Target is usually right already.
func (t table) freeAddress(target tunnel.Target) netip.Addr {
	address := k3s.ForwardRange.Addr()
	for range crc32.ChecksumIEEE([]byte(target.String())) % (2 * tunnel.MaxTargets) {
		address = address.Next()
	}
	for {
		if _, taken := t.find(func(r route) bool { return r.address == address }); !taken {
			return address
		}
		address = address.Next()
	}
}

// ServeEndpoints serves a slot's listener on k3s.ForwardRange. It returns when l is closed.
func (reg *Registry) ServeEndpoints(l net.Listener) {
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(time.Second) // the keeper is out of descriptors
			continue
		}
		go reg.serveEndpoint(conn)
	}
}

func (reg *Registry) serveEndpoint(conn net.Conn) {
	defer conn.Close()
	dialed := conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	r, ok := reg.routes.Load().find(func(r route) bool { return r.address == dialed })
	if !ok {
		return
	}
	remote, err := reg.dialer(r)(context.Background(), "", "")
	if err != nil {
		return
	}
	relay.Pipe(conn, remote)
}

// ReconcileSlices keeps an EndpointSlice for each forwarded Service, and no others of its own, until ctx ends.
func (reg *Registry) ReconcileSlices(ctx context.Context, clients managed.Clients) {
	for ctx.Err() == nil {
		routes, changed := reg.routes.Get()
		wanted := sets.New[cache.ObjectName]()
		bySession := map[*session][]kube.Object{}
		for _, r := range routes {
			if r.IsService() {
				slice := r.slice()
				wanted.Insert(cache.NewObjectName(slice.Namespace, slice.Name))
				bySession[r.session] = append(bySession[r.session], slice)
			}
		}

		var running sync.WaitGroup
		round, endRound := context.WithCancel(ctx)
		running.Go(func() { deleteOtherSlices(round, clients, wanted) })
		for s, objects := range bySession {
			running.Go(func() { clients.Reconcile(round, objects, func(err error) { s.report(round, err) }) })
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
		endRound()
		running.Wait()
	}
}

func (r route) slice() kube.Object {
	name := fmt.Sprintf("%s-forward-%d", r.Service, r.Port)
	slice := kube.EndpointSlices.Object(r.Namespace, name, &discoveryv1.EndpointSlice{
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints: []discoveryv1.Endpoint{{
			Addresses:  []string{r.address.String()},
			Conditions: discoveryv1.EndpointConditions{Ready: new(true)},
		}},
		Ports: []discoveryv1.EndpointPort{{
			Name: &r.PortName, Port: new(int32(k3s.ForwardPort)), Protocol: new(corev1.ProtocolTCP),
		}},
	})
	slice.Labels = map[string]string{
		discoveryv1.LabelServiceName: r.Service,
		discoveryv1.LabelManagedBy:   tunnel.SliceManager,
	}
	return slice
}

// deleteOtherSlices deletes the EndpointSlices of tunnels that have ended, until ctx ends. That includes those from a
// keeper that was killed, and those that a restore or a clone has brought.
func deleteOtherSlices(ctx context.Context, clients managed.Clients, wanted sets.Set[cache.ObjectName]) {
	client := clients.Metadata.Resource(kube.EndpointSlices.Resource)
	selector := discoveryv1.LabelManagedBy + "=" + tunnel.SliceManager
	metawatch.Watch(ctx, client, selector, func(name cache.ObjectName, deleted bool) {
		if deleted || wanted.Has(name) {
			return
		}
		retries := backoff.Backoff{Max: time.Minute}
		for backoff.Sleep(ctx, retries.After(0)) {
			err := client.Namespace(name.Namespace).Delete(ctx, name.Name, metav1.DeleteOptions{})
			if managed.IgnoreNotFound(err) == nil || ctx.Err() != nil {
				return
			}
			slog.Warn("delete the EndpointSlice of a forward", "name", name, "error", err)
		}
	})
}
