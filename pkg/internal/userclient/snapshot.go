package userclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// ErrNoSnapshot means that the workspace has none of a name.
var ErrNoSnapshot = errors.New("see kubectl get snapshots")

// steps writes a line for each new message.
type steps struct {
	out   io.Writer
	began time.Time
	last  string
}

func newSteps(out io.Writer) *steps { return &steps{out, time.Now(), noAnswer} }

func (s *steps) say(message string) {
	if message != s.last {
		s.last = message
		fmt.Fprintf(s.out, "%5.1fs  %s\n", time.Since(s.began).Seconds(), message)
	}
}

// Snapshots returns the workspace's.
func (w *Workspace) Snapshots() kube.Client[v1alpha1.Snapshot] { return kube.Snapshots.On(w.Client) }

var errNoSnapshots = errors.New("this installation has no snapshots: ask the operator to upgrade it, and to run slipway install again")

// NewSnapshot asks for one of a cluster. With no name, that is made from the cluster's.
func (w *Workspace) NewSnapshot(ctx context.Context, cluster, name string) (*v1alpha1.Snapshot, error) {
	object := &v1alpha1.Snapshot{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.SnapshotSpec{ClusterName: cluster}}
	if name == "" {
		object.GenerateName = cluster + "-"
	}
	created, err := w.Snapshots().Create(ctx, object)
	if apierrors.IsNotFound(err) {
		err = errNoSnapshots
	}
	return created, err
}

// AwaitStored returns when a snapshot is Ready, and gives up at its first failure.
func (w *Workspace) AwaitStored(ctx context.Context, snapshot *v1alpha1.Snapshot, progress io.Writer) (*v1alpha1.Snapshot, error) {
	steps := newSteps(progress)
	stored, err := w.Snapshots().Until(ctx, snapshot.Name, func(s *v1alpha1.Snapshot) (bool, error) {
		if s == nil || s.UID != snapshot.UID || s.DeletionTimestamp != nil {
			return false, ErrDeleted
		}
		switch ready := meta.FindStatusCondition(s.Status.Conditions, v1alpha1.ConditionReady); {
		case ready == nil:
		case ready.Reason == v1alpha1.ReasonStored:
			steps.say(fmt.Sprintf("%s, and takes %s", ready.Message, humanize.Bytes(uint64(max(s.Status.SizeBytes, 0)))))
			return true, nil
		case ready.Reason == v1alpha1.ReasonTaking || ready.Reason == v1alpha1.ReasonWaitingForCluster:
			steps.say(ready.Message)
		default:
			return false, errors.New(ready.Message)
		}
		return false, nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New(steps.last)
	}
	if err != nil {
		return nil, fmt.Errorf("snapshot %s is not Ready: %w", snapshot.Name, err)
	}
	return stored, nil
}

// TakenSnapshot returns one that has been taken, and waits for one that is about to be.
func (w *Workspace) TakenSnapshot(ctx context.Context, name string, progress io.Writer) (*v1alpha1.Snapshot, error) {
	if name == "" {
		return nil, errors.New("the Snapshot's name is empty")
	}
	switch snapshot, err := w.Snapshots().Get(ctx, name); {
	case kube.IsObjectNotFound(err, name):
		return nil, fmt.Errorf("there is no Snapshot %q in %s: %w", name, w.Path, ErrNoSnapshot)
	case apierrors.IsNotFound(err):
		return nil, errNoSnapshots
	case err != nil || snapshot.Status.TakenAt != nil:
		return snapshot, err
	default:
		return w.AwaitStored(ctx, snapshot, progress)
	}
}

// FitToSnapshot gives a clone's spec the snapshot's networking, and refuses any other.
func (w *Workspace) FitToSnapshot(ctx context.Context, spec *v1alpha1.ClusterSpec, progress io.Writer) error {
	if spec.From.Snapshot == "" {
		return nil
	}
	snapshot, err := w.TakenSnapshot(ctx, spec.From.Snapshot, progress)
	if err != nil {
		return err
	}
	given, needed := spec.Networking, v1alpha1.Networking(snapshot.Status.Networking)
	spec.Networking = v1alpha1.Networking{
		PodCIDR: cmp.Or(given.PodCIDR, needed.PodCIDR), ServiceCIDR: cmp.Or(given.ServiceCIDR, needed.ServiceCIDR),
		DNSDomain: cmp.Or(given.DNSDomain, needed.DNSDomain), CNI: cmp.Or(given.CNI, needed.CNI),
	}
	if spec.Networking != needed {
		return fmt.Errorf("a clone of %s has its networking (%s, %s, %s, %s): give no other", snapshot.Name, needed.PodCIDR, needed.ServiceCIDR, needed.DNSDomain, needed.CNI)
	}
	return nil
}

// HasSnapshotsData waits until a clone has, and is false if it cannot have.
func (w *Workspace) HasSnapshotsData(ctx context.Context, name string) (has bool) {
	_, _ = w.Clusters.Until(ctx, name, func(c *v1alpha1.Cluster) (bool, error) { // a failure leaves it false
		if c == nil {
			return true, nil
		}
		restored := current(c, v1alpha1.ConditionRestored)
		has = restored != nil && restored.Status == metav1.ConditionTrue
		return has || (restored != nil && refusesSnapshot(restored.Reason)), nil
	})
	return has
}

// refusesSnapshot reports whether a reason says that a cluster cannot be given a snapshot as things are.
func refusesSnapshot(reason string) bool {
	switch reason {
	case v1alpha1.ReasonNetworkingMismatch, v1alpha1.ReasonSnapshotDamaged, v1alpha1.ReasonWrongKey, v1alpha1.ReasonDiskFull,
		v1alpha1.ReasonStoreUnavailable, v1alpha1.ReasonVersionRefused, v1alpha1.ReasonSnapshotNotFound, v1alpha1.ReasonRestoreSkipped:
		return true
	}
	return false
}

type restorePatch struct {
	Metadata struct {
		UID string `json:"uid"`
	} `json:"metadata"`
	Spec struct {
		Restore *v1alpha1.Restore `json:"restore"`
		Version string            `json:"version,omitempty"`
	} `json:"spec"`
}

// Restore has a cluster restored, and pinned to a version if that is given. It returns it as it then is.
func (w *Workspace) Restore(ctx context.Context, cluster *v1alpha1.Cluster, snapshot, version string) (*v1alpha1.Cluster, error) {
	var patch restorePatch
	patch.Metadata.UID, patch.Spec.Version = string(cluster.UID), version
	patch.Spec.Restore = &v1alpha1.Restore{Snapshot: snapshot, RequestedAt: time.Now().UTC().Format(time.RFC3339Nano)}
	cluster, err := w.Clusters.Patch(ctx, cluster.Name, patch)
	if err == nil && cluster.Spec.Restore != *patch.Spec.Restore {
		err = errNoSnapshots
	}
	return cluster, err
}

// AwaitRestored returns when a cluster has its snapshot's data. A restore that fails is called off, and
// spec.version is put back, so that neither happens later, when nobody expects it.
func (w *Workspace) AwaitRestored(ctx context.Context, cluster *v1alpha1.Cluster, versionBefore string, progress io.Writer) (*v1alpha1.Cluster, error) {
	steps, failed := newSteps(progress), false
	last, err := w.Clusters.Until(ctx, cluster.Name, func(c *v1alpha1.Cluster) (bool, error) {
		if c == nil || c.UID != cluster.UID || c.DeletionTimestamp != nil {
			return false, ErrDeleted
		}
		restored := current(c, v1alpha1.ConditionRestored)
		switch {
		case c.Generation < cluster.Generation:
			return false, nil
		case c.Spec.Restore != cluster.Spec.Restore:
			return false, errors.New("somebody has changed its spec.restore")
		case restored == nil:
			return false, nil
		}
		if failed = refusesSnapshot(restored.Reason) || restored.Reason == v1alpha1.ReasonHostError || restored.Reason == v1alpha1.ReasonUnknownVersion; failed {
			return false, errors.New(restored.Message)
		}
		steps.say(restored.Message)
		return restored.Status == metav1.ConditionTrue, nil
	})
	switch {
	case err == nil:
		return last, nil
	case failed:
		err = errors.Join(err, w.callOff(ctx, cluster, versionBefore))
	case ctx.Err() != nil:
		err = fmt.Errorf("%s; it goes on until spec.restore is removed", steps.last)
	}
	return nil, fmt.Errorf("cluster %s has not been restored: %w", cluster.Name, err)
}

func (w *Workspace) callOff(ctx context.Context, cluster *v1alpha1.Cluster, version string) error {
	var patch struct {
		Spec struct {
			Restore *struct{} `json:"restore"`
			Version *string   `json:"version"`
		} `json:"spec"`
	}
	if version != "" {
		patch.Spec.Version = &version
	}
	if _, err := w.Clusters.Patch(ctx, cluster.Name, patch); err != nil {
		return fmt.Errorf("it is tried again until spec.restore is removed: %w", err)
	}
	return nil
}
