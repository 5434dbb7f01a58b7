package clusters

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/snapshots"
)

// snapshotGrace is how long a restore or a clone waits for a Snapshot that does not exist: a set of manifests can
// create the two in either order. One that gets the name later is not the one that was meant.
const snapshotGrace = time.Minute

// startsFrom names the Snapshot that a cluster with no data yet is to be given, if any.
func (p *pass) startsFrom() string {
	return cmp.Or(p.object.Spec.Restore.Snapshot, p.object.Spec.From.Snapshot)
}

// usable returns the record of a Snapshot that fits the cluster's addresses, or else why not.
func (p *pass) usable(object *v1alpha1.Snapshot) (*state.Snapshot, verdict) {
	record, why := p.config.Snapshots.Find(object)
	if record == nil {
		return nil, verdict(why)
	} else if n := record.Contents.Networking(); n != p.object.Spec.Networking {
		return nil, verdict{v1alpha1.ReasonNetworkingMismatch, fmt.Sprintf(
			"the Snapshot %s needs a Cluster that is created with spec.networking {podCIDR: %s, serviceCIDR: %s, dnsDomain: %s, cni: %s}",
			object.Name, n.PodCIDR, n.ServiceCIDR, n.DNSDomain, n.CNI)}
	}
	return record, verdict{}
}

// releaseFor returns what would run on a snapshot's data, which need not be what runs now.
func (p *pass) releaseFor(of state.Contents, current state.Release) (state.Release, *verdict) {
	versions, spec := p.catalog.Load(), p.object.Spec
	if refused := p.refuseChannel(); refused != nil && current.Version != "" {
		spec.Version = current.Version // a restore is no way around that
	}
	release, refused := chooseRelease(versions, spec, current, of.Version)
	if own, listed := versions.Version(of.Version); refused != nil && refused.Reason == v1alpha1.ReasonVersionRefused && listed && spec.Version == "" && current.Version == "" {
		return state.Release{Version: own.Version, Binary: own.Binary, Channel: spec.Channel}, nil
	}
	if why := k3s.UnsafeStep(of.Version, release.Version); refused == nil && why != "" {
		refused = &verdict{v1alpha1.ReasonVersionRefused, fmt.Sprintf("the Snapshot is of %s, and the cluster runs %s: %s", of.Version, release.Version, why)}
	}
	return release, refused
}

// load calls use once a snapshot has been fetched and found whole. Its verdict is empty if use succeeded, and otherwise says
// what is awaited or wrong.
func (p *pass) load(record *state.Snapshot, request string, use func(*snapshots.Checked) error) verdict {
	checked, err := p.poll(record, request)
	if checked == nil && err == nil {
		return verdict{v1alpha1.ReasonRestoring, "checking and loading " + describeSnapshot(record)}
	} else if checked != nil {
		defer checked.Close()
		if err = use(checked); err == nil {
			p.fetches.drop(p.key)
			return verdict{}
		}
		p.fetches.retry(p.key, err)
	}
	return verdict(snapshots.Explain(err))
}

func describeSnapshot(record *state.Snapshot) string {
	if record.IsDeletedCluster() {
		return "the data of the deleted cluster " + record.ClusterName
	}
	return "the Snapshot " + record.Owner.Name
}

// snapshotRef is the Snapshot that a request means.
type snapshotRef struct {
	name string
	// uid is empty until the Snapshot has been found. While it is empty, the Snapshot has to be created by deadline.
	uid      types.UID
	deadline time.Time
}

// matches reports whether an object of that name, which may be nil, is the wanted one.
func (w snapshotRef) matches(object *v1alpha1.Snapshot, now time.Time) bool {
	switch {
	case object == nil || object.DeletionTimestamp != nil:
		return false
	case w.uid != "":
		return object.UID == w.uid
	}
	return now.Before(w.deadline) || !object.CreationTimestamp.After(w.deadline)
}

// awaitSnapshot returns the wanted Snapshot, or else why there is none. The reason RestoreFailed means that there
// never will be.
func (p *pass) awaitSnapshot(ctx context.Context, wanted snapshotRef) (*v1alpha1.Snapshot, verdict) {
	now := time.Now()
	if object := p.config.KCP.Cache.Snapshot(p.key.LogicalCluster, wanted.name); wanted.matches(object, now) {
		return object, verdict{}
	}
	notFound := verdict{v1alpha1.ReasonSnapshotNotFound, fmt.Sprintf("there is no Snapshot %s in this workspace: see kubectl get snapshots", wanted.name)}
	if wanted.uid == "" && now.Before(wanted.deadline) {
		p.queue.AddAfter(p.key, wanted.deadline.Sub(now))
		return nil, notFound
	}
	// Only kcp itself can say that it is not there.
	object, err := kube.Snapshots.On(p.workspace.Client).Get(ctx, wanted.name)
	switch {
	case wanted.matches(object, now), err != nil && !kube.IsObjectNotFound(err, wanted.name):
		p.queue.AddAfter(p.key, maxRetryPause)
		return nil, verdict{v1alpha1.ReasonSnapshotNotReady, "waiting for the Snapshot " + wanted.name}
	case wanted.uid != "":
		return nil, verdict{v1alpha1.ReasonRestoreFailed, fmt.Sprintf("the Snapshot %s has been deleted", wanted.name)}
	}
	return nil, verdict{v1alpha1.ReasonRestoreFailed, fmt.Sprintf("the Snapshot %s does not exist, or was not created within a minute of the request", wanted.name)}
}

// waitingForSnapshots returns the message of an operation that has to wait for Snapshots.
func waitingForSnapshots(names []string) string {
	if len(names) == 1 {
		return fmt.Sprintf("waiting for the Snapshot %s, which was asked for earlier", names[0])
	}
	return fmt.Sprintf("waiting for %s and the other Snapshots that were asked for earlier", names[0])
}
