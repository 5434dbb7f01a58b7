package userclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// ErrNoSnapshot means that the workspace has none of a name.
var ErrNoSnapshot = errors.New("see kubectl get snapshots")

// ErrNotTaken means that a Snapshot has failed for good.
var ErrNotTaken = errors.New("it will not be taken")

// Snapshots returns the workspace's.
func (w *Workspace) Snapshots() kube.Client[v1alpha1.Snapshot] { return kube.Snapshots.On(w.Client) }

// NewSnapshot asks for one of a cluster. With no name, that is made from the cluster's.
func (w *Workspace) NewSnapshot(ctx context.Context, cluster *v1alpha1.Cluster, name string) (*v1alpha1.Snapshot, error) {
	object := &v1alpha1.Snapshot{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{v1alpha1.ClusterUIDAnnotation: string(cluster.UID)}},
		Spec:       v1alpha1.SnapshotSpec{ClusterName: cluster.Name},
	}
	if name == "" {
		object.GenerateName = cluster.Name + "-"
	}
	created, err := w.Snapshots().Create(ctx, object)
	if apierrors.IsAlreadyExists(err) {
		err = fmt.Errorf("%w: give another name, or none", err)
	}
	return created, err
}

// AwaitStored returns when a snapshot is Ready, and gives up at its first failure. It waits for room under a Policy.
func (w *Workspace) AwaitStored(ctx context.Context, snapshot *v1alpha1.Snapshot, progress io.Writer) (*v1alpha1.Snapshot, error) {
	steps := w.newSteps(progress)
	stored, err := w.Snapshots().Until(ctx, snapshot.Name, func(s *v1alpha1.Snapshot) (bool, error) {
		if s == nil || s.UID != snapshot.UID || s.DeletionTimestamp != nil {
			return false, ErrDeleted
		}
		switch ready := meta.FindStatusCondition(s.Status.Conditions, v1alpha1.ConditionReady); {
		case ready == nil:
		case ready.Reason == v1alpha1.ReasonStored:
			steps.say(fmt.Sprintf("%s, and takes %s", ready.Message, humanize.Bytes(uint64(max(s.Status.SizeBytes, 0)))))
			return true, nil
		case ready.Reason == v1alpha1.ReasonTaking || ready.Reason == v1alpha1.ReasonWaitingForCluster || ready.Reason == v1alpha1.ReasonPolicyLimit:
			steps.say(ready.Message)
		case ready.Reason == v1alpha1.ReasonNotTaken:
			return false, fmt.Errorf("%w: %s", ErrNotTaken, ready.Message)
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

// HasSnapshotsData waits until a clone has its snapshot's data, and returns false if it cannot get that.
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
		v1alpha1.ReasonStoreUnavailable, v1alpha1.ReasonVersionRefused, v1alpha1.ReasonSnapshotNotFound, v1alpha1.ReasonRestoreSkipped,
		v1alpha1.ReasonRestoreFailed:
		return true
	}
	return false
}
