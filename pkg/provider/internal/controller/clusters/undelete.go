package clusters

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

// undeleteGrace is how long the record of an undelete may take to reach this host from another.
const undeleteGrace = 30 * time.Second

// idRetryPause is short, as an id is usually in use only until a deletion has removed the cluster's folder.
const idRetryPause = 3 * time.Second

var errIDInUse = errors.New("waiting for the deleted cluster's id to be free; if that lasts, another cluster has it: ask the operator for a clone, with slipway recover")

// undeletedFrom names the DeletedCluster whose data the Cluster is still to be given, if any.
func (p *pass) undeletedFrom() string { return p.object.Annotations[v1alpha1.UndeletedFromAnnotation] }

// undelete makes a cluster with the data and the identity of a deleted one. Its verdict is empty once that exists.
func (p *pass) undelete(ctx context.Context) (verdict, error) {
	source := p.config.Snapshots.Deleted.Find(p.object)
	if source == nil {
		p.fetches.drop(p.key)
		if left := time.Until(p.object.CreationTimestamp.Add(undeleteGrace)); left > 0 && p.config.Hosts.MultiHost() {
			p.queue.AddAfter(p.key, left)
			return verdict{v1alpha1.ReasonRestoring, "looking for the deleted cluster"}, nil
		}
		return verdict{v1alpha1.ReasonRestoreFailed, fmt.Sprintf(
			"the DeletedCluster %.100s has expired or been purged: delete this Cluster, and see kubectl slipway list --deleted", p.undeletedFrom())}, nil
	}
	if p.placement != nil && p.placement.Spec.Epoch < source.Undelete.Epoch {
		if err := p.take(ctx, source.Undelete.Epoch); err != nil {
			return verdict{}, err
		}
	}
	release, refused := p.undeletedRelease(source)
	if refused != nil {
		return *refused, nil
	}
	if err := p.checkIDIsFree(ctx, source.Contents.Cluster, source.Undelete.Epoch); errors.Is(err, errIDInUse) {
		p.fetches.drop(p.key)
		p.queue.AddAfter(p.key, idRetryPause)
		return verdict{v1alpha1.ReasonRestoring, err.Error()}, nil
	} else if err != nil {
		return verdict{}, err
	}
	return p.load(source, "", func(checked *snapshots.Checked) (err error) {
		record, keys := undeletedRecord(source, p.object), checked.ClusterKeys
		if keys == nil {
			record.ID = state.NewID()
			if keys, err = state.NewKeys(record.ID); err != nil {
				return err
			}
		}
		return p.createFrom(ctx, checked, p.fresh(record, release), keys)
	}), nil
}

// undeletedRelease returns the release that a deleted cluster ran, if the catalogue still has that. Otherwise it
// picks one as for a clone.
func (p *pass) undeletedRelease(source *state.Snapshot) (state.Release, *verdict) {
	listed, found := p.catalog.Load().Version(source.Contents.Version)
	if !found {
		return p.releaseFor(source.Contents, state.Release{})
	}
	return state.Release{Version: listed.Version, Binary: listed.Binary, Channel: source.Last.Channel}, nil
}

// undeletedRecord returns what a cluster takes over from its earlier life, for the object that it has now.
func undeletedRecord(source *state.Snapshot, object *v1alpha1.Cluster) state.Cluster {
	last := source.Last
	record := state.Cluster{ID: source.Contents.Cluster, Epoch: source.Undelete.Epoch, Inherited: last.Inherited, Restore: last.Restore}
	for _, c := range last.Credentials {
		c.Secret, c.Undeleted = object.KubeconfigSecret().String(), true
		record.Credentials = append(record.Credentials, c)
	}
	// A request that had not been served by the deletion must not replace the data that has been asked back.
	if record.Restore.Restore != source.Spec.Restore {
		record.Restore = record.Restore.Next(source.Spec.Restore, 1, time.Now())
	}
	if record.Restore.Pending() {
		record.Restore = record.Restore.Skip()
	}
	record.Restore.Generation, record.Restore.Load = 1, nil
	return record
}

// checkIDIsFree keeps two clusters from sharing an id. That could happen if a backup brings back the kept record of a
// cluster that has since been undeleted. A database at this undelete's epoch or later is from an earlier try, and may be reused.
func (p *pass) checkIDIsFree(ctx context.Context, id state.ID, epoch int64) error {
	if _, err := os.Stat(string(p.records.dir.Cluster(id))); err == nil || p.config.Hosts.PlacedElsewhere(id) {
		return errIDInUse
	}
	if p.datastore() != v1alpha1.DatastorePostgres {
		return nil
	}
	switch found, err := p.records.databases.server.Epoch(ctx, id); {
	case errors.Is(err, postgres.ErrMissing):
		return nil
	case err == nil && found > 0 && found < epoch:
		return errIDInUse
	default:
		return err
	}
}

// finishUndelete gives up the kept copy of a cluster that has its data again.
func (p *pass) finishUndelete(ctx context.Context) (err error) {
	if p.undeletedFrom() == "" {
		return nil
	}
	if source := p.config.Snapshots.Deleted.Find(p.object); source != nil {
		// One that the first release kept comes back with a new id, so nothing else leads from its Snapshots to it.
		if err := p.config.Snapshots.BackfillAccess(p.key.LogicalCluster, source.Contents.Cluster, p.record.Access); err != nil {
			return err
		}
		if err := p.config.Snapshots.Deleted.Discard(ctx, source); err != nil {
			return err
		}
	}
	p.object, err = objects.RemoveAnnotation(ctx, kube.Clusters.On(p.workspace.Client), p.object, v1alpha1.UndeletedFromAnnotation)
	return err
}
