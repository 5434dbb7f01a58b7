package snapshots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/archive/snapshot"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/recovery"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/records"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots/snapshotdata"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

// Recovery serves the operator's slipway recover, for the snapshots that are kept without a Snapshot object.
type Recovery struct {
	cache *kcpwatch.Cache
	data  *snapshotdata.Store
	dir   state.Dir
}

// recoveryTarget is the workspace that a snapshot is recovered into.
type recoveryTarget struct {
	*kcpwatch.Workspace
	name logicalcluster.Name
}

func (t recoveryTarget) String() string { return cmp.Or(t.Path, t.name.String()) }

// Recover serves a request, and says what it has done.
func (r *Recovery) Recover(ctx context.Context, request recovery.Request) (string, error) {
	record := r.data.Records.Get(request.ID)
	if record == nil || !record.Recoverable() {
		return "", fmt.Errorf("%s is not kept: see slipway recover", request.ID)
	}
	if request.Discard {
		return "it is discarded", r.data.DiscardIf(ctx, record, (*state.Snapshot).Recoverable)
	}

	// The default is the logical cluster and never the path, where a new workspace may be somebody else's.
	var target recoveryTarget
	target.name, target.Workspace = r.cache.FindWorkspace(cmp.Or(request.Into, record.Owner.LogicalCluster))
	if target.Workspace == nil && request.Into != "" {
		return "", fmt.Errorf("no workspace %s is bound: run kubectl slipway bind in it", request.Into)
	}
	if target.Workspace == nil {
		return "", fmt.Errorf("its workspace %s is gone, or not bound: "+
			"name a bound one in --into, or bind it again if it still exists",
			cmp.Or(record.Owner.Workspace, record.Owner.LogicalCluster))
	}

	verified, err := r.data.Fetch(ctx, record)
	if err != nil {
		return "", err
	}
	defer verified.Close()
	if record.IsVault() {
		return r.recoverVault(ctx, verified, target)
	}
	return r.recoverCluster(ctx, record, cmp.Or(request.Name, record.ClusterName), target)
}

func (r *Recovery) recoverVault(
	ctx context.Context, from *snapshotdata.Verified, target recoveryTarget,
) (string, error) {
	object, binding, _ := r.cache.Vault(target.name)
	record, err := r.dir.Workspaces().Load(target.name.String())
	if err != nil {
		return "", err
	}
	if object == nil || binding == nil || record == nil || record.Binding.UID != string(binding.UID) {
		return "", errors.New("the workspace has no vault yet: try again once its Vault is Ready")
	}
	server, err := vault.NewCached(r.dir).Get()
	if err != nil {
		return "", err
	}
	defer server.Close()
	if err := server.EnsureWorkspace(ctx, vault.Workspace(target.name)); err != nil {
		return "", err
	}

	added, skipped, err := snapshot.LoadVault(ctx, from.Reader(), from.Key, server, target.name.String())
	err = errors.Join(err, r.dir.Workspaces().MarkChanged(target.name.String()))
	done := fmt.Sprintf("secrets put back in the vault of %s: %d", target, added)
	if skipped > 0 {
		done += fmt.Sprintf("; left out, as their paths are in use: %d", skipped)
	}
	return done + "; the copy stays listed until it expires, or is discarded", err
}

// recoverCluster gives a snapshot a Snapshot object in the target. For a deleted cluster, it also creates a clone.
func (r *Recovery) recoverCluster(
	ctx context.Context, record *state.Snapshot, cloneName string, target recoveryTarget,
) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	name := fmt.Sprintf("%s-recovered-%.6s", cmp.Or(record.ClusterName, "imported"), record.ID)
	if record.Spec == nil {
		former := record.Owner.Name
		if _, err := kube.Snapshots.On(target.Client).Get(ctx, former); kube.IsObjectNotFound(err, former) {
			name = former
		}
		return fmt.Sprintf("it is the Snapshot %s in %s", name, target), r.createOwner(ctx, record, name, target)
	}

	clusters := kube.Clusters.On(target.Client)
	clone := &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: cloneName}, Spec: *record.Spec.DeepCopy()}
	clone.Annotations = objects.OwnerAnnotations(record.OwnerUser)
	clone.Spec.From = v1alpha1.Source{Snapshot: name}
	clone.Spec.Restore, clone.Spec.TTL = v1alpha1.Restore{}, nil
	_, err := clusters.DryRun(ctx, clone)
	if apierrors.IsAlreadyExists(err) {
		return "", fmt.Errorf("%s has a Cluster %s: give another --name", target, cloneName)
	}
	if err != nil {
		return "", err
	}
	if err := r.createOwner(ctx, record, name, target); err != nil {
		return "", err
	}
	if _, err := clusters.Create(ctx, clone); err != nil {
		return "", fmt.Errorf("it is the Snapshot %s in %s, but kcp refuses its Cluster: %w", name, target, err)
	}
	return fmt.Sprintf("the Cluster %s in %s starts from the Snapshot %s", cloneName, target, name), nil
}

// createOwner creates the Snapshot for a record. The record gets the name first, so that the object is never mistaken
// for a request for a new snapshot.
func (r *Recovery) createOwner(ctx context.Context, record *state.Snapshot, name string, target recoveryTarget) error {
	taken, err := kube.Snapshots.On(target.Client).Get(ctx, name)
	if err == nil && causeOf(taken) != v1alpha1.CauseRecovery {
		return fmt.Errorf("%s has another Snapshot called %s: delete that first", target, name)
	}
	record, err = r.data.Records.Update(record, func(record *state.Snapshot) {
		record.Owner = state.Owner{LogicalCluster: target.name.String(), Name: name, Workspace: target.Path}
		record.DeleteObjectAt = time.Time{}
	})
	if err != nil {
		return err
	}
	if record.MarkedForDeletion {
		return records.ErrNotFound
	}
	return createObject(ctx, target.Workspace, name, record.ClusterName, record.OwnerUser, v1alpha1.CauseRecovery)
}
