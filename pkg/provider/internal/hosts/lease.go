package hosts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

const (
	renewInterval = 3 * time.Second
	leaseDuration = 5 * renewInterval
)

var (
	errConflict = errors.New("another state folder's provider runs")
	// errPossibleConflict lasts until the other provider's Lease is renewed, or expires.
	errPossibleConflict = errors.New("waiting to see whether another state folder's provider runs")
)

// leaseRenewer renews this host's Lease, updates its Host object, and marks as Lost the hosts whose Leases have
// expired. Only the goroutine of run uses it.
type leaseRenewer struct {
	*member
	registry      Registry
	countClusters func(host string) int
	// refresh brings the Registry's caches up to date. It is nil on a single host, from which nobody takes clusters.
	refresh func(context.Context) error

	observer leaseObserver
	front    frontPublisher
	// conflicts holds the resource version at which each conflicting Lease was first seen.
	conflicts        map[string]string
	labelled, joined bool
	// lapsed is true if the controllers may have skipped work because the Lease was not valid.
	lapsed bool
}

// run renews the Lease until ctx ends. It calls joined once, when the host is registered.
func (l *leaseRenewer) run(ctx context.Context, joined func()) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running.Go(func() { l.hosts.Run(ctx) })
	select {
	case <-ctx.Done():
		return nil
	case <-l.hosts.Synced():
	}
	if err := checkCompatible(l.config.Self, l.hosts.List()); err != nil {
		return err
	}

	l.conflicts = map[string]string{}
	tick := time.NewTicker(renewInterval)
	defer tick.Stop()
	for failing := false; ; {
		err := l.sync(ctx)
		if errors.Is(err, errConflict) {
			return err
		}
		if err != nil && !failing && ctx.Err() == nil {
			slog.Warn("renew the host's Lease", "host", l.Name(), "error", err)
		}
		failing = err != nil
		valid := l.registry.LeaseValid() && !errors.Is(err, errPossibleConflict)
		if valid && !l.joined {
			l.joined = true
			joined()
		}
		if valid && l.lapsed {
			l.lapsed = false
			l.config.KCP.EnqueueAll()
		}
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
		}
	}
}

func (l *leaseRenewer) sync(ctx context.Context) error {
	began, name := time.Now(), l.Name()
	leases, expired, err := l.listLeases(ctx)
	if err != nil {
		return err
	}
	var ownVersion string
	for _, lease := range leases {
		if lease.Name == name {
			ownVersion = lease.ResourceVersion
		}
		if err := l.checkConflict(lease, expired[lease.Name]); err != nil {
			return err
		}
	}
	host, err := l.renew(ctx, ownVersion)
	if err != nil {
		l.observer.reset() // the other hosts may be failing to renew too
		return err
	}

	// After a lapse, other hosts may have taken this one's clusters, and its watches may not have said so yet.
	last := l.renewed.Load()
	hasLapsed := last == nil || time.Since(*last) >= leaseDuration-renewInterval ||
		host.Status.Phase != v1alpha1.HostReady
	if hasLapsed && l.refresh != nil {
		l.lapsed = true
		l.renewed.Store(nil)
		if err := l.refresh(ctx); err != nil {
			return err
		}
		host = cmp.Or(l.hosts.Get(name), host)
	}
	l.renewed.Store(&began)

	err = errors.Join(
		l.updateStatus(ctx, host, l.desiredStatus(l.countClusters(name))),
		l.updateLostHosts(ctx, expired),
	)
	l.front.publish(ctx, l.config, host) // last, because it can be slow, and nothing above needs it
	return err
}

// updateLostHosts marks the hosts whose Leases have expired as Lost, and keeps their counts of clusters up to date.
func (l *leaseRenewer) updateLostHosts(ctx context.Context, expired map[string]bool) (err error) {
	for _, host := range l.hosts.List() {
		status := host.Status
		switch {
		case status.Phase == v1alpha1.HostReady && host.Name != l.Name() && expired[host.Name]:
			slog.Warn("a host's Lease has expired", "host", host.Name)
			status.Phase = v1alpha1.HostLost
		case status.Phase == v1alpha1.HostLost && l.registry.OwnsKey(host.Name):
			status.Clusters = int64(l.countClusters(host.Name))
		}
		err = errors.Join(err, l.updateStatus(ctx, host, status))
	}
	return err
}

// checkConflict fails if a provider with another state folder holds a live Lease under this host's name or, while a
// single host starts, under any name. Each of the two would report the other's clusters as having lost their data.
func (l *leaseRenewer) checkConflict(lease *coordinationv1.Lease, expired bool) error {
	multiHost, host := l.registry.MultiHost(), l.hosts.Get(lease.Name)
	matters := (multiHost && lease.Name == l.Name()) || (!multiHost && !l.joined)
	dead := expired || (host != nil && host.Status.Phase == v1alpha1.HostLost)
	ours := ptr.Deref(lease.Spec.HolderIdentity, "") == string(l.config.Self.StateID)
	if !matters || dead || ours {
		delete(l.conflicts, lease.Name)
		return nil
	}
	l.conflicts[lease.Name] = cmp.Or(l.conflicts[lease.Name], lease.ResourceVersion)
	switch {
	case l.conflicts[lease.Name] == lease.ResourceVersion:
		return fmt.Errorf("%w as the host %s", errPossibleConflict, lease.Name)
	case multiHost:
		return fmt.Errorf("%w as the host %s: give another --host-name", errConflict, lease.Name)
	}
	return fmt.Errorf("%w as the host %s: stop it, or give both a --peer-address", errConflict, lease.Name)
}

func (l *leaseRenewer) client() kube.Client[coordinationv1.Lease] {
	return kube.Leases.In(l.config.KCP.ExportClient(), v1alpha1.ProviderNamespace)
}

// listLeases asks kcp, and not a cache: through a watch that has stalled, every host would seem lost.
func (l *leaseRenewer) listLeases(ctx context.Context) (_ []*coordinationv1.Lease, expired map[string]bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	began := time.Now()
	leases, err := l.client().List(ctx, metav1.ListOptions{})
	if err != nil || time.Since(began) > renewInterval { // a slow answer may be out of date
		l.observer.reset()
	}
	if err != nil {
		return nil, nil, err
	}
	versions := map[string]string{}
	for _, host := range l.hosts.List() {
		versions[host.Name] = ""
	}
	for _, lease := range leases {
		versions[lease.Name] = lease.ResourceVersion
	}
	return leases, l.observer.observe(time.Now(), versions), nil
}

// renew writes this host's Lease, and returns the Host object that owns it. version is the stored Lease's resource
// version, or "" if there is none.
func (l *leaseRenewer) renew(ctx context.Context, version string) (*v1alpha1.Host, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	host, err := l.ensureHost(ctx)
	if err != nil {
		return nil, err
	}
	l.labelled = true
	next := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Name:            host.Name,
			ResourceVersion: version,
			OwnerReferences: []metav1.OwnerReference{objects.ControllerRef(kube.Hosts.Name, host)},
		},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity:       new(string(l.config.Self.StateID)),
			LeaseDurationSeconds: new(int32(leaseDuration / time.Second)),
			RenewTime:            new(metav1.NowMicro()),
		},
	}
	_, err = save(ctx, l.client(), next)
	return host, err
}

// ensureHost creates the Host object if it is missing. It sets the configured labels once for each run of the provider.
func (l *leaseRenewer) ensureHost(ctx context.Context) (*v1alpha1.Host, error) {
	host, labels := l.hosts.Get(l.Name()), l.config.Labels
	if host == nil {
		host = &v1alpha1.Host{ObjectMeta: metav1.ObjectMeta{Name: l.Name(), Labels: labels}}
		return l.hosts.Assume(l.hostClient.Create(ctx, host))
	}
	if !l.labelled && len(labels) > 0 {
		return l.hosts.Assume(objects.Patch(ctx, l.hostClient, host, objects.Metadata{Labels: labels}))
	}
	return host, nil
}
