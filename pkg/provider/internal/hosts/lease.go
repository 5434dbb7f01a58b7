package hosts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

const (
	renewInterval = 3 * time.Second
	leaseDuration = 5 * renewInterval
)

var (
	errRival = errors.New("another state folder's provider runs")
	// errMayRun lasts until the other provider's Lease is renewed, or runs out.
	errMayRun = errors.New("waiting to see whether another state folder's provider runs")
)

// lease keeps this host's Lease, and watches the others. Only keepLease's goroutine touches it.
type lease struct {
	*Registry
	watchman
	// rivals holds the version at which each Lease that stands in the way was first seen.
	rivals           map[string]string
	labelled, joined bool
	// lapsed is true if the host may have passed something over, as it did not act.
	lapsed bool
	front  *frontPublisher
}

// keepLease calls joined once the host is registered.
func (r *Registry) keepLease(ctx context.Context, joined func()) error {
	l, tick := &lease{Registry: r, rivals: map[string]string{}}, time.NewTicker(renewInterval)
	defer tick.Stop()
	l.front = &frontPublisher{home: r.config.KCP.ExportClient(), front: r.config.Front}
	for failing := false; ; {
		err := l.round(ctx)
		switch {
		case errors.Is(err, errRival):
			return err
		case err != nil && !failing && ctx.Err() == nil:
			slog.Warn("renew the host's Lease", "host", r.Name(), "error", err)
		}
		failing = err != nil
		if r.LeaseValid() && !errors.Is(err, errMayRun) {
			l.joined = true
			joined()
			if l.lapsed {
				l.lapsed = false
				r.config.KCP.EnqueueAll()
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
		}
	}
}

func (l *lease) round(ctx context.Context) error {
	began := time.Now()
	all, expired, err := l.read(ctx)
	if err != nil {
		return err
	}
	var own *coordinationv1.Lease
	for _, one := range all {
		if one.Name == l.Name() {
			own = one
		}
		if err := l.giveWay(one, expired[one.Name]); err != nil {
			return err
		}
	}
	host, err := l.renew(ctx, own)
	if err != nil {
		return err
	}
	// Others may have taken its clusters, and its watches may not have said so yet.
	if last := l.renewed.Load(); l.shared && (last == nil || time.Since(*last) >= leaseDuration-renewInterval || host.Status.Phase != v1alpha1.HostReady) {
		l.lapsed = true
		l.renewed.Store(nil)
		if err := l.refresh(ctx); err != nil {
			return err
		}
		host = cmp.Or(l.hosts.Get(l.Name()), host)
	}
	l.renewed.Store(&began)
	err = l.setStatus(ctx, host, l.status())
	for _, other := range l.hosts.List() {
		if lost := other.Status; other.Name != l.Name() && expired[other.Name] && lost.Phase == v1alpha1.HostReady {
			slog.Warn("a host's Lease has run out", "host", other.Name)
			lost.Phase = v1alpha1.HostLost
			err = errors.Join(err, l.setStatus(ctx, other, lost))
		} else if count := int64(l.count(other.Name)); lost.Phase == v1alpha1.HostLost && lost.Clusters != count && l.OwnsKey(other.Name) {
			lost.Clusters = count
			err = errors.Join(err, l.setStatus(ctx, other, lost))
		}
	}
	l.front.keep(ctx, host) // last, because it can be slow, and nothing above needs it
	return err
}

// giveWay fails if another state folder holds a live Lease under this host's name or, while a lone host starts, under any
// name. Each of the two would take the other's clusters for ones whose data is missing.
func (l *lease) giveWay(to *coordinationv1.Lease, expired bool) error {
	inTheWay := (l.shared && to.Name == l.Name()) || (!l.shared && !l.joined)
	host := l.hosts.Get(to.Name)
	if !inTheWay || expired || (host != nil && host.Status.Phase == v1alpha1.HostLost) || *cmp.Or(to.Spec.HolderIdentity, new("")) == string(l.config.Self.StateID) {
		delete(l.rivals, to.Name)
		return nil
	}
	l.rivals[to.Name] = cmp.Or(l.rivals[to.Name], to.ResourceVersion)
	switch {
	case l.rivals[to.Name] == to.ResourceVersion:
		return fmt.Errorf("%w as the host %s", errMayRun, to.Name)
	case l.shared:
		return fmt.Errorf("%w as the host %s: give another --host-name", errRival, to.Name)
	}
	return fmt.Errorf("%w as the host %s: stop it, or give both a --peer-address", errRival, to.Name)
}

func (r *Registry) refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, leaseDuration)
	defer cancel()
	return errors.Join(r.hosts.Refresh(ctx), r.placements.Refresh(ctx), r.records.Refresh(ctx))
}

func (r *Registry) leases() kube.Client[coordinationv1.Lease] {
	return kube.Leases.In(r.config.KCP.ExportClient(), v1alpha1.ProviderNamespace)
}

// read lists the Leases from kcp itself: through a watch that has stalled, every host would seem lost.
func (l *lease) read(ctx context.Context) (all []*coordinationv1.Lease, expired map[string]bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	began := time.Now()
	all, err = l.leases().List(ctx, metav1.ListOptions{})
	if err != nil {
		l.looked = time.Time{}
		return nil, nil, err
	}
	versions := map[string]string{}
	for _, host := range l.hosts.List() {
		versions[host.Name] = ""
	}
	for _, lease := range all {
		versions[lease.Name] = lease.ResourceVersion
	}
	if time.Since(began) > renewInterval { // what it has read may be that old
		l.looked = time.Time{}
	}
	return all, l.look(time.Now(), versions), nil
}

// renew writes this host's Lease. It first makes the Host object if that is missing, and labels it.
func (l *lease) renew(ctx context.Context, own *coordinationv1.Lease) (host *v1alpha1.Host, err error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	defer func() {
		if err != nil { // the others may be failing too
			l.looked = time.Time{}
		}
	}()
	hosts := kube.Hosts.On(l.config.KCP.ExportClient())
	if host = l.hosts.Get(l.Name()); host == nil {
		host, err = l.hosts.Assume(hosts.Create(ctx, &v1alpha1.Host{ObjectMeta: metav1.ObjectMeta{Name: l.Name(), Labels: l.config.Labels}}))
	} else if !l.labelled && len(l.config.Labels) > 0 {
		host, err = l.hosts.Assume(objects.Patch(ctx, hosts, host, objects.Metadata{Labels: l.config.Labels}))
	}
	if err != nil {
		return nil, err
	}
	l.labelled = true
	next := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: l.Name(), OwnerReferences: []metav1.OwnerReference{objects.ControllerRef(kube.Hosts.Name, host)}},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: new(string(l.config.Self.StateID)), LeaseDurationSeconds: new(int32(leaseDuration / time.Second)), RenewTime: new(metav1.NowMicro()),
		},
	}
	if own == nil {
		_, err = l.leases().Create(ctx, next)
	} else {
		next.ResourceVersion = own.ResourceVersion
		_, err = l.leases().Update(ctx, next)
	}
	return host, err
}

// CheckLease says why kcp has not heard from this host lately, if it has not. It asks nothing.
func (r *Registry) CheckLease() error {
	switch renewed := r.renewed.Load(); {
	case renewed == nil:
		return errors.New("the host has no Lease yet: unless the provider has just started, check that kcp answers, and that this release's slipway install has been run")
	case time.Since(*renewed) >= leaseDuration:
		return fmt.Errorf("the host's Lease has not been renewed for %s: check that kcp answers, and takes the provider's token", time.Since(*renewed).Round(time.Second))
	}
	return nil
}
