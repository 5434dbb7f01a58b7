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
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// Recover does what the operator asks with a snapshot that has no object, and says what it has done.
func (c *Controller) Recover(ctx context.Context, request recovery.Request) (string, error) {
	record := c.ledger.get(request.ID)
	if record == nil || !record.Recoverable() {
		return "", fmt.Errorf("%s is not kept: see slipway recover", request.ID)
	}
	if request.Discard {
		_, err := c.ledger.change(record, func(r *state.Snapshot) { r.MarkedForDeletion = r.Recoverable() })
		c.queue.Add(keyOf(record))
		return "it is discarded", err
	}
	// Never by its path: a new workspace there may be somebody else's.
	name, workspace := c.config.KCP.Cache.FindWorkspace(cmp.Or(request.Into, record.Owner.LogicalCluster))
	if workspace == nil && request.Into != "" {
		return "", fmt.Errorf("no workspace %s is bound: run kubectl slipway bind in it", request.Into)
	} else if workspace == nil {
		return "", fmt.Errorf("its workspace %s is gone, or not bound: bind that again, or name a bound one in --into", cmp.Or(record.Owner.Workspace, record.Owner.LogicalCluster))
	}
	checked, err := c.Fetch(ctx, record)
	if err != nil {
		return "", err
	}
	defer checked.Close()
	if record.IsVault() {
		return c.recoverVault(ctx, checked, name, workspace)
	}
	return c.recoverCluster(ctx, record, cmp.Or(request.Name, record.ClusterName), name, workspace)
}

func (c *Controller) recoverVault(ctx context.Context, checked *Checked, name logicalcluster.Name, workspace *kcpwatch.Workspace) (string, error) {
	object, binding, _ := c.config.KCP.Cache.Vault(name)
	if record, err := c.config.Dir.Workspaces().Load(name.String()); err != nil {
		return "", err
	} else if object == nil || binding == nil || record == nil || record.Binding.UID != string(binding.UID) {
		return "", errors.New("the workspace has no vault yet: try again once its Vault is Ready")
	}
	server, err := vault.Follow(c.config.Dir).Get()
	if err != nil {
		return "", err
	}
	defer server.Close()
	if err := server.EnsureWorkspace(ctx, vault.Workspace(name)); err != nil {
		return "", err
	}
	added, taken, err := snapshot.LoadVault(ctx, checked.Reader(), checked.Key, server, name.String())
	done := fmt.Sprintf("secrets put back in the vault of %s: %d", cmp.Or(workspace.Path, name.String()), added)
	if taken > 0 {
		done += fmt.Sprintf("; left out, as their paths are in use: %d", taken)
	}
	return done + "; the copy stays listed until it ends, or is discarded", err
}

// recoverCluster gives the snapshot an object, which the workspace then owns, and a deleted Cluster a clone.
func (c *Controller) recoverCluster(ctx context.Context, record *state.Snapshot, cluster string, in logicalcluster.Name, workspace *kcpwatch.Workspace) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	where, name := cmp.Or(workspace.Path, in.String()), fmt.Sprintf("%s-recovered-%.6s", record.ClusterName, record.ID)
	if own := record.Owner.Name; record.Spec == nil {
		if _, err := kube.Snapshots.On(workspace.Client).Get(ctx, own); kube.IsObjectNotFound(err, own) {
			name = own
		}
	}
	clusters := kube.Clusters.On(workspace.Client)
	var clone *v1alpha1.Cluster
	if record.Spec != nil {
		clone = &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: cluster}, Spec: *record.Spec.DeepCopy()}
		clone.Spec.From, clone.Spec.Restore, clone.Spec.TTL = v1alpha1.Source{Snapshot: name}, v1alpha1.Restore{}, nil
		if _, err := clusters.DryRun(ctx, clone); apierrors.IsAlreadyExists(err) {
			return "", fmt.Errorf("%s has a Cluster %s: give another --name", where, cluster)
		} else if err != nil {
			return "", err
		}
	}
	// First, so that the object is never taken for a request for a new snapshot.
	moved, err := c.ledger.change(record, func(r *state.Snapshot) {
		r.Owner = state.Owner{LogicalCluster: in.String(), Name: name, Workspace: workspace.Path}
		r.DeleteObjectAt = time.Time{}
	})
	if err != nil {
		return "", err
	} else if moved.MarkedForDeletion {
		return "", errGone
	}
	defer c.queue.Add(keyOf(moved))
	if err := create(ctx, workspace, name, record.ClusterName, v1alpha1.CauseRecovery); err != nil || clone == nil {
		return fmt.Sprintf("it is the Snapshot %s in %s", name, where), err
	}
	if _, err := clusters.Create(ctx, clone); err != nil {
		return "", fmt.Errorf("it is the Snapshot %s in %s, but kcp refuses its Cluster: %w", name, where, err)
	}
	return fmt.Sprintf("the Cluster %s in %s starts from the Snapshot %s", cluster, where, name), nil
}
