package hosts

import (
	"context"
	"maps"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// status returns what this host's status should be now.
func (r *Registry) status() v1alpha1.HostStatus {
	return v1alpha1.HostStatus{
		Phase: v1alpha1.HostReady, PeerAddress: r.config.Self.PeerAddress, Capacity: r.config.Capacity,
		Datastores: r.config.Datastores, Versions: r.config.Versions(), Clusters: int64(r.count(r.Name())), PostgresError: r.config.PostgresError(),
	}
}

func (r *Registry) setStatus(ctx context.Context, host *v1alpha1.Host, status v1alpha1.HostStatus) error {
	if equality.Semantic.DeepEqual(host.Status, status) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	next := host.DeepCopy()
	next.Status = status
	next, err := r.hosts.Assume(kube.Hosts.On(r.config.KCP.ExportClient()).Update(ctx, next, "status"))
	if err == nil {
		r.hostChanged(host, next)
	} else if apierrors.IsConflict(err) { // the next round has the newer one
		return nil
	}
	return err
}

// self returns this host's object, as it would be if a lone host had just written it.
func (r *Registry) self() *v1alpha1.Host {
	host := &v1alpha1.Host{ObjectMeta: metav1.ObjectMeta{Name: r.Name(), Labels: maps.Clone(r.config.Labels)}}
	if stored := r.hosts.Get(r.Name()); stored != nil {
		host = stored.DeepCopy()
	}
	host.Status = r.status()
	return host
}
