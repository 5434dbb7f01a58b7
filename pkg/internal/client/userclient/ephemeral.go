package userclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

const (
	// DefaultTTL is how long an ephemeral cluster outlives its process, if that process is killed.
	DefaultTTL = 30 * time.Minute
	// credentialTTL only has to outlast the job, because the Credential is deleted with its cluster.
	credentialTTL   = 30 * 24 * time.Hour
	deletionTimeout = 2 * time.Minute
)

// EphemeralCluster is a cluster for one job or test. Its ttl is renewed for as long as this process runs.
type EphemeralCluster struct {
	Cluster *v1alpha1.Cluster
	// Kubeconfig has admin rights. WaitForReady sets it.
	Kubeconfig []byte

	workspace *Workspace
	out       io.Writer
	ttl       time.Duration
	// startTime is used instead of the Cluster's creationTimestamp, because kcp's clock may differ from this one.
	startTime     time.Time
	cancelRenewal context.CancelFunc
	renewal       sync.WaitGroup
}

// CreateEphemeralCluster creates a Cluster that is purged when it is deleted. Its spec must have a ttl. Progress and
// warnings go to out. The caller must finish with Delete or Keep.
func (w *Workspace) CreateEphemeralCluster(
	ctx context.Context, cluster *v1alpha1.Cluster, out io.Writer,
) (*EphemeralCluster, error) {
	if err := w.CheckBound(ctx, cluster.Name); err != nil {
		return nil, err
	}
	if err := w.Snapshots.InheritNetworking(ctx, &cluster.Spec, out); err != nil {
		return nil, err
	}
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, v1alpha1.PurgeAnnotation, "true")
	e := &EphemeralCluster{workspace: w, out: out, ttl: cluster.Spec.TTL.Duration, startTime: time.Now()}

	// A signal must not interrupt the request, or a Cluster could exist whose name this process never learns.
	createCtx, cancel := detachedContext(ctx)
	defer cancel()
	created, err := w.Clusters.Create(createCtx, cluster)
	if err != nil {
		return nil, err
	}
	e.Cluster = created

	ctx, e.cancelRenewal = context.WithCancel(context.WithoutCancel(ctx))
	e.renewal.Go(func() { e.renewLoop(ctx, created) })
	return e, nil
}

// WaitForReady waits until the cluster is Ready, and sets Kubeconfig from its Secret, or else from a new Credential.
func (e *EphemeralCluster) WaitForReady(ctx context.Context) error {
	ready, err := e.workspace.Clusters.WaitForReady(ctx, e.Cluster, e.out)
	if err != nil {
		return err
	}
	e.Cluster = ready
	if _, err := e.workspace.Clusters.WaitForTemplate(ctx, ready, e.out); err != nil {
		return err
	}

	var secretErr error
	if e.Kubeconfig, secretErr = e.workspace.Clusters.AdminKubeconfig(ctx, ready); secretErr == nil {
		return nil
	}
	_, e.Kubeconfig, err = e.workspace.Credentials.IssueAdmin(ctx, ready.Name, credentialTTL)
	if err != nil {
		return errors.Join(secretErr, err)
	}
	return nil
}

// renewLoop calls renew four times per ttl, so that a few attempts can fail. It takes the Cluster as an argument
// because WaitForReady writes e.Cluster concurrently.
func (e *EphemeralCluster) renewLoop(ctx context.Context, cluster *v1alpha1.Cluster) {
	ticks := time.Tick(e.ttl / 4)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if _, err := e.renew(ctx, cluster); err != nil && ctx.Err() == nil {
			fmt.Fprintf(e.out, "warning: extend the ttl of cluster %s: %v\n", cluster.Name, err)
		}
	}
}

// renew makes the cluster expire one ttl from now. spec.ttl counts from the creation, so it grows with each renewal.
func (e *EphemeralCluster) renew(ctx context.Context, cluster *v1alpha1.Cluster) (*v1alpha1.Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, min(e.ttl/4, writeTimeout))
	defer cancel()
	ttl := (time.Since(e.startTime) + e.ttl).Round(time.Second)
	return e.workspace.Clusters.patchSpec(ctx, cluster, patch{"ttl": ttl.String()})
}

func (e *EphemeralCluster) stopRenewal() {
	e.cancelRenewal()
	e.renewal.Wait()
}

// Keep leaves the cluster for one more ttl, and returns when it expires. It becomes an ordinary cluster, whose deletion
// can be undone.
func (e *EphemeralCluster) Keep(ctx context.Context) (time.Time, error) {
	e.stopRenewal()
	kept, err := e.renew(context.WithoutCancel(ctx), e.Cluster)
	if err != nil {
		return time.Time{}, err
	}
	return kept.CreationTimestamp.Add(kept.Spec.TTL.Duration), e.workspace.Clusters.removePurgeAnnotation(ctx, kept)
}

// Delete deletes the cluster, even if ctx has ended. It then waits until the cluster is gone, or ctx is canceled.
func (e *EphemeralCluster) Delete(ctx context.Context) error {
	e.stopRenewal()
	deleteCtx, cancel := detachedContext(ctx)
	defer cancel()
	err := e.workspace.Clusters.Delete(deleteCtx, e.Cluster.Name, e.Cluster.UID)
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("delete cluster %s, which now stays until its ttl expires: %w", e.Cluster.Name, err)
	}

	ctx, cancel = context.WithTimeout(ctx, deletionTimeout)
	defer cancel()
	if err := e.workspace.Clusters.WaitForDeletion(ctx, e.Cluster); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}
