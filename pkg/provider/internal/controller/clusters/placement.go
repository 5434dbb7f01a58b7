package clusters

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
)

func (p *pass) provisioned() bool {
	return p.object.Annotations[v1alpha1.ProvisionedAnnotation] == string(p.object.UID)
}

func (p *pass) selector() labels.Set {
	selector := labels.Set{}
	for key, value := range p.object.Spec.HostSelector {
		selector[key] = string(value)
	}
	return selector
}

// need returns what the cluster asks of a host. A placed cluster's version comes from its status, as no other host knows it:
// a tenant who changes that harms only this cluster.
func (p *pass) need() hosts.Need {
	need := hosts.Need{Key: p.key, Selector: p.selector(), Datastore: p.object.Spec.Datastore, Version: p.object.Spec.Version}
	if p.placement != nil {
		need.Datastore, need.Version, need.Leaving = p.placement.Spec.Datastore, p.object.Status.Version, p.placement.Spec.Host
	}
	if p.object.DeletionTimestamp != nil {
		need.Selector, need.Version = nil, ""
	}
	return need
}

// place writes a change to the Placement, or makes one on this host.
func (p *pass) place(ctx context.Context, edit func(*v1alpha1.PlacementSpec)) error {
	was := p.placement
	if was == nil {
		was = &v1alpha1.Placement{ObjectMeta: metav1.ObjectMeta{Name: string(p.object.UID)}, Spec: v1alpha1.PlacementSpec{
			LogicalCluster: p.key.LogicalCluster.String(), ClusterName: p.key.Name, Datastore: p.datastore(), Host: p.config.Hosts.Name(), Epoch: 1,
		}}
	}
	placed, err := p.config.Hosts.Place(ctx, was, func(spec *v1alpha1.PlacementSpec) {
		spec.Workspace, spec.Endpoint = p.workspace.Path, p.workspace.Endpoint
		edit(spec)
	})
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) { // another host has been quicker
		return errWaiting
	} else if err != nil {
		return fmt.Errorf("write the Placement: %w", err)
	}
	p.placement = placed
	return nil
}

// take places the cluster on this host, at an epoch that is higher than both the Placement's and above.
func (p *pass) take(ctx context.Context, above int64) error {
	return p.place(ctx, func(spec *v1alpha1.PlacementSpec) {
		spec.Host, spec.MovingTo, spec.Epoch = p.config.Hosts.Name(), "", max(spec.Epoch, above)+1
	})
}

// createPlaced calls create, unless the Cluster has been deleted since the cache's copy. Any host may finalize a
// Cluster that has no Placement, and asks kcp for one first. This asks for the Cluster once there is one, so at least one
// of the two sees the other's write, and no cluster is made for an object that goes without it.
func (p *pass) createPlaced(ctx context.Context, create func() error) error {
	now, err := kube.Clusters.On(p.workspace.Client).Get(ctx, p.key.Name)
	switch {
	case apierrors.IsNotFound(err), err == nil && (now.UID != p.object.UID || now.DeletionTimestamp != nil):
		return errWaiting
	case err != nil:
		return fmt.Errorf("read the Cluster: %w", err)
	}
	return create()
}

// announcePlace tells the other hosts the id of a cluster that this one has.
func (p *pass) announcePlace(ctx context.Context) error {
	if !p.config.Hosts.MultiHost() {
		return nil
	} else if p.placement.Spec.ID == "" { // first: the database of a spare may not know of the claim yet
		if err := p.records.databases.push(ctx, p.record); err != nil {
			return p.hostError("save the cluster's state", err)
		}
	}
	return p.place(ctx, func(spec *v1alpha1.PlacementSpec) { spec.ID, spec.Datastore = string(p.record.ID), p.datastore() })
}

// locate settles where the cluster is, and reports whether the rest of the pass falls to this host. It does if this host has
// the cluster, is to make it, or reports for a cluster that no host has.
func (p *pass) locate(ctx context.Context) (ours bool, err error) {
	registry := p.config.Hosts
	p.placement = registry.Placement(p.object.UID)
	switch {
	case !registry.MultiHost():
		return true, p.attach(ctx)
	case p.placement == nil && p.record == nil:
		if p.provisioned() || p.object.DeletionTimestamp != nil {
			return registry.OwnsKey(p.key.String()), nil
		}
		name, _ := registry.Choose(p.need())
		return name == registry.Name() || (name == "" && registry.OwnsKey(p.key.String())), nil
	case p.placement == nil: // it is from when this host was alone, or kcp has lost it
		if err := p.place(ctx, func(spec *v1alpha1.PlacementSpec) {
			spec.ID, spec.Epoch = string(p.record.ID), p.epochOf(p.record)+1
		}); err != nil {
			return false, err
		}
	case p.placement.Spec.Host != registry.Name():
		if err := p.locateElsewhere(ctx); err != nil {
			return false, err
		} else if host := p.placement.Spec.Host; host != registry.Name() {
			// The operator has given up a host by deleting it, and so its data.
			return registry.Phase(host) == "" && p.record == nil && !p.failsOver() && registry.OwnsKey(p.key.String()), nil
		}
	}
	if left, err := p.leave(ctx); left || err != nil {
		return false, err
	}
	return true, errors.Join(p.attach(ctx), p.unpack(ctx))
}

// failsOver reports whether a placed cluster needs nothing that is on its host.
func (p *pass) failsOver() bool {
	return p.placement.Spec.ID == "" || p.placement.Spec.Datastore == v1alpha1.DatastorePostgres
}

// epochOf returns the latest epoch at which this host has had a cluster.
func (c *Controller) epochOf(record *state.Cluster) int64 {
	if login, _ := c.records.dir.Cluster(record.ID).DatabaseLogin(); login != nil { // a keeper reports one that cannot be read
		return max(login.Epoch, record.Epoch)
	}
	return record.Epoch
}

func (p *pass) describePlace() {
	registry := p.config.Hosts
	p.status.Host, p.status.Datastore = registry.Name(), p.datastore()
	v := verdict{v1alpha1.ReasonPlaced, "the cluster is on the host " + registry.Name()}
	if why := registry.MustLeave(registry.Name(), p.selector()); why != "" {
		need := p.need()
		need.Leaving = registry.Name()
		if _, none := registry.Choose(need); none != "" {
			v = verdict{v1alpha1.ReasonNoHost, fmt.Sprintf("%s, but the cluster stays there, as %s", why, none)}
		} else {
			v = verdict{v1alpha1.ReasonMoving, why + ": the cluster serves there until its turn to move"}
		}
	}
	p.setCondition(v1alpha1.ConditionPlaced, v)
}

// tidyPlacements deletes the Placements under the pass's key whose Clusters have gone without being finalized.
func (p *pass) tidyPlacements(ctx context.Context) error {
	registry := p.config.Hosts
	for _, placed := range registry.PlacementsOf(p.key) {
		spec := placed.Spec
		ours := spec.Host == registry.Name() || (registry.Phase(spec.Host) != v1alpha1.HostReady && registry.OwnsKey(p.key.String()))
		if !ours || (p.object != nil && string(p.object.UID) == placed.Name) || !p.config.KCP.Cache.HasSynced(spec.Endpoint) {
			continue
		}
		if exists, err := p.config.KCP.Exists(ctx, spec.Endpoint, kube.Clusters.Resource, p.key, types.UID(placed.Name)); err != nil || exists {
			return errors.Join(errWaiting, err)
		} else if err := registry.Unplace(ctx, placed); err != nil {
			return err
		} else if spec.ID == "" { // no host has announced that it made it
			continue
		}
		slog.Warn("a placed Cluster went without being finalized: its data is kept", "workspace", spec.Workspace, "cluster", spec.ClusterName, "id", spec.ID, "datastore", spec.Datastore, "host", spec.Host)
	}
	return nil
}
