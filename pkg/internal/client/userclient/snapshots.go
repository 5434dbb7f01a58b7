package userclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

var (
	// ErrSnapshotNotFound means that the workspace has no Snapshot of a name. Its text is the advice that ends the
	// message.
	ErrSnapshotNotFound = errors.New("see kubectl get snapshots")
	// ErrSnapshotFailed means that a Snapshot has failed permanently.
	ErrSnapshotFailed = errors.New("it will not be taken")
)

// SnapshotClient takes Snapshots, and waits for them.
type SnapshotClient struct{ kindClient[v1alpha1.Snapshot] }

// Take creates a Snapshot of a cluster. If name is empty, it is generated from the cluster's.
func (c SnapshotClient) Take(ctx context.Context, cluster *v1alpha1.Cluster, name string) (*v1alpha1.Snapshot, error) {
	return c.createNamed(ctx, newSnapshot(cluster, name))
}

// TakeForExport creates a Snapshot of a cluster that the provider deletes once it has been exported.
func (c SnapshotClient) TakeForExport(ctx context.Context, cluster *v1alpha1.Cluster) (*v1alpha1.Snapshot, error) {
	snapshot := newSnapshot(cluster, "")
	snapshot.Labels = map[string]string{v1alpha1.CauseLabel: v1alpha1.CauseExport}
	return c.Create(ctx, snapshot)
}

func newSnapshot(cluster *v1alpha1.Cluster, name string) *v1alpha1.Snapshot {
	snapshot := &v1alpha1.Snapshot{
		ObjectMeta: metav1.ObjectMeta{
			Name:        name,
			Annotations: map[string]string{v1alpha1.ClusterUIDAnnotation: string(cluster.UID)},
		},
		Spec: v1alpha1.SnapshotSpec{ClusterName: cluster.Name},
	}
	if name == "" {
		snapshot.GenerateName = cluster.Name + "-"
	}
	return snapshot
}

// createNamed is Create for a Snapshot whose name the user may have chosen.
func (c SnapshotClient) createNamed(ctx context.Context, snapshot *v1alpha1.Snapshot) (*v1alpha1.Snapshot, error) {
	created, err := c.Create(ctx, snapshot)
	if apierrors.IsAlreadyExists(err) {
		err = fmt.Errorf("%w: give another name, or none", err)
	}
	return created, err
}

// WaitForReady waits until a snapshot is stored, and prints each step to out. It keeps waiting while a Policy's count
// is used up, and gives up at the first failure.
func (c SnapshotClient) WaitForReady(
	ctx context.Context, snapshot *v1alpha1.Snapshot, out io.Writer,
) (*v1alpha1.Snapshot, error) {
	progress := c.workspace.newProgress(out)
	stored, err := c.waitFor(ctx, snapshot, func(latest *v1alpha1.Snapshot) (bool, error) {
		ready := readyCondition(latest.Status.Conditions)
		if ready == nil {
			return false, nil
		}
		switch ready.Reason {
		case v1alpha1.ReasonStored:
			progress.report("", ready.Message+", and takes "+humanize.Bytes(uint64(max(latest.Status.SizeBytes, 0))))
			return true, nil
		case v1alpha1.ReasonTaking, v1alpha1.ReasonWaitingForCluster, v1alpha1.ReasonPolicyLimit:
			progress.report("", ready.Message)
			return false, nil
		case v1alpha1.ReasonLimitReached:
			return false, &LimitError{latest, ready.Message}
		case v1alpha1.ReasonNotTaken:
			return false, fmt.Errorf("%w: %s", ErrSnapshotFailed, ready.Message)
		}
		return false, errors.New(ready.Message)
	})
	if err != nil {
		return nil, fmt.Errorf("snapshot %s is not Ready: %w", snapshot.Name, progress.explainTimeout(err))
	}
	return stored, nil
}

// WaitForTaken returns a Snapshot at once if it has been taken, and otherwise waits until it is Ready.
func (c SnapshotClient) WaitForTaken(ctx context.Context, name string, out io.Writer) (*v1alpha1.Snapshot, error) {
	if name == "" {
		return nil, errors.New("the Snapshot's name is empty")
	}
	snapshot, err := c.Get(ctx, name)
	if kube.IsObjectNotFound(err, name) {
		return nil, fmt.Errorf("there is no Snapshot %q in %s: %w", name, c.workspace.Path, ErrSnapshotNotFound)
	}
	if err != nil || snapshot.Status.TakenAt != nil {
		return snapshot, err
	}
	return c.WaitForReady(ctx, snapshot, out)
}

// InheritNetworking fills in a clone's spec.networking from its snapshot, and fails if spec has other values. It does
// nothing to a spec that is not a clone's.
func (c SnapshotClient) InheritNetworking(ctx context.Context, spec *v1alpha1.ClusterSpec, out io.Writer) error {
	if spec.From.Snapshot == "" {
		return nil
	}
	snapshot, err := c.WaitForTaken(ctx, spec.From.Snapshot, out)
	if err != nil {
		return err
	}

	given, required := spec.Networking, v1alpha1.Networking(snapshot.Status.Networking)
	spec.Networking = v1alpha1.Networking{
		PodCIDR:     cmp.Or(given.PodCIDR, required.PodCIDR),
		ServiceCIDR: cmp.Or(given.ServiceCIDR, required.ServiceCIDR),
		DNSDomain:   cmp.Or(given.DNSDomain, required.DNSDomain),
		CNI:         cmp.Or(given.CNI, required.CNI),
	}
	if spec.Networking != required {
		return fmt.Errorf("a clone of %s must keep that Snapshot's networking (%s, %s, %s, %s): give no other",
			snapshot.Name, required.PodCIDR, required.ServiceCIDR, required.DNSDomain, required.CNI)
	}
	return nil
}
