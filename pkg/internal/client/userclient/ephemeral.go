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
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
)

const (
	// DefaultTTL is how long a borrowed cluster outlives a borrower that is killed.
	DefaultTTL = 30 * time.Minute
	// credentialTTL only has to outlast the job: the Credential goes with its cluster.
	credentialTTL = 30 * 24 * time.Hour
	writeTimeout  = 30 * time.Second
	goneTimeout   = 2 * time.Minute
)

// Lease is a cluster for one job. Its ttl is extended while this process lives.
type Lease struct {
	Cluster *v1alpha1.Cluster
	// Kubeconfig is an admin's. It is set by Open.
	Kubeconfig []byte

	workspace *Workspace
	ttl       time.Duration
	began     time.Time
	progress  io.Writer
	stop      func()
}

// Borrow creates a cluster that has a ttl and is purged when it is deleted.
// The caller ends the lease with Return or Keep.
func (w *Workspace) Borrow(ctx context.Context, cluster *v1alpha1.Cluster, progress io.Writer) (*Lease, error) {
	if err := w.CheckBound(ctx, cluster.Name); err != nil {
		return nil, err
	} else if err := w.FitToSnapshot(ctx, &cluster.Spec, progress); err != nil {
		return nil, err
	}
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, v1alpha1.PurgeAnnotation, "true")
	// This clock, not the object's: the two may differ.
	l := &Lease{workspace: w, ttl: cluster.Spec.TTL.Duration, began: time.Now(), progress: progress}
	// A signal must not come between making it and knowing its name.
	creating, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
	defer cancel()
	var err error
	if l.Cluster, err = w.Clusters.Create(creating, cluster); err != nil {
		return nil, err
	}
	extending, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	name, uid := l.Cluster.Name, l.Cluster.UID
	running.Go(func() { l.extendUntil(extending, name, uid) })
	l.stop = func() {
		stop()
		running.Wait()
	}
	return l, nil
}

// Open waits for the cluster, and gets a kubeconfig: the Secret's, or else a Credential's.
func (l *Lease) Open(ctx context.Context) error {
	ready, err := l.workspace.AwaitReady(ctx, l.Cluster, l.progress)
	if err != nil {
		return err
	}
	l.Cluster = ready
	if l.Kubeconfig, err = l.workspace.OwnKubeconfig(ctx, ready); err == nil {
		return nil
	}
	var second error
	if _, l.Kubeconfig, second = l.workspace.NewCredential(ctx, ready.Name, v1alpha1.RoleAdmin, credentialTTL); second != nil {
		return errors.Join(err, second)
	}
	return nil
}

// extendUntil extends at each quarter of the ttl, so that a few tries can fail.
func (l *Lease) extendUntil(ctx context.Context, name string, uid types.UID) {
	tick := time.NewTicker(l.ttl / 4)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		if _, err := l.extend(ctx, name, uid); err != nil && ctx.Err() == nil {
			fmt.Fprintf(l.progress, "warning: extend the ttl of cluster %s: %v\n", name, err)
		}
	}
}

func (l *Lease) extend(ctx context.Context, name string, uid types.UID) (*v1alpha1.Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, min(l.ttl/4, writeTimeout))
	defer cancel()
	var patch struct {
		Metadata struct {
			UID types.UID `json:"uid"` // it cannot change, so this fails on another object
		} `json:"metadata"`
		Spec struct {
			TTL metav1.Duration `json:"ttl"`
		} `json:"spec"`
	}
	patch.Metadata.UID, patch.Spec.TTL.Duration = uid, (time.Since(l.began) + l.ttl).Round(time.Second)
	return l.workspace.Clusters.Patch(ctx, name, patch)
}

// Keep leaves the cluster for one more ttl, and returns when that runs out. It is then the user's, so its deletion can be
// undone.
func (l *Lease) Keep(ctx context.Context) (time.Time, error) {
	l.stop()
	kept, err := l.extend(context.WithoutCancel(ctx), l.Cluster.Name, l.Cluster.UID)
	if err != nil {
		return time.Time{}, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
	defer cancel()
	_, err = l.workspace.Clusters.Patch(ctx, kept.Name, annotationPatch(kept, v1alpha1.PurgeAnnotation, nil))
	return kept.CreationTimestamp.Add(kept.Spec.TTL.Duration), err
}

// Return deletes the cluster, even if ctx has ended. Unless it has, it then waits for that to finish.
func (l *Lease) Return(ctx context.Context) error {
	l.stop()
	deleting, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
	defer cancel()
	err := l.workspace.Clusters.Delete(deleting, l.Cluster.Name, l.Cluster.UID)
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("delete cluster %s, which its ttl will remove: %w", l.Cluster.Name, err)
	}
	ctx, cancel = context.WithTimeout(ctx, goneTimeout)
	defer cancel()
	if err := l.workspace.AwaitGone(ctx, l.Cluster); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}
