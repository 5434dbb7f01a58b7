package cluster

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// errWaiting asks for another try, with back-off, at something that no watch would announce. The
// object's conditions say what it is.
var errWaiting = errors.New("waiting")

func isWaiting(err error) bool { return errors.Is(err, errWaiting) }

// pass is one reconciliation of one object.
type pass struct {
	*Controller
	workspace *kcpwatch.Workspace
	// object is replaced by each write, and never changed: it may be the cache's.
	object *v1alpha1.Cluster
	// record is nil until the cluster has been made on this host.
	record *state.Cluster
	// status is what the phases have found.
	status v1alpha1.ClusterStatus
}

func (c *Controller) reconcile(ctx context.Context, key kcpwatch.Key) error {
	object, workspace := c.config.KCP.Cluster(key)
	records, err := c.records.load(key)
	if err != nil && object == nil {
		return err
	}
	p := &pass{Controller: c, workspace: workspace, object: object}
	if object != nil {
		p.status = *object.Status.DeepCopy()
	}
	if err != nil {
		return errors.Join(p.hostError("read the cluster's state", err), p.writeStatus(ctx))
	}
	for _, record := range records {
		if object != nil && record.Owner.UID == string(object.UID) {
			p.record = record
		} else {
			err = errors.Join(err, c.reconcileStray(ctx, record))
		}
	}
	switch {
	case object == nil:
		return err
	case object.DeletionTimestamp != nil:
		return errors.Join(err, p.finalize(ctx))
	default:
		return errors.Join(err, p.run(ctx))
	}
}

func (p *pass) run(ctx context.Context) error {
	if !slices.Contains(p.object.Finalizers, v1alpha1.ClusterFinalizer) {
		if err := p.patchMetadata(ctx, metadataPatch{Finalizers: new(append(slices.Clone(p.object.Finalizers), v1alpha1.ClusterFinalizer))}); err != nil {
			return err
		}
	}
	release, refused := p.chooseRelease()
	err := p.ensureRecord(ctx, release, refused)
	if err != nil || p.record == nil {
		if p.record == nil {
			p.setCondition(v1alpha1.ConditionKubeconfigReady, false, v1alpha1.ReasonWaitingForCluster, "there is no cluster to issue a kubeconfig for: see the Ready condition")
		}
		return errors.Join(err, p.writeStatus(ctx))
	}
	keeper := p.keepers.follow(p.record)
	if keeper == nil {
		return nil // its first report brings this object back
	}
	err = p.ensureKubeconfig(ctx)
	p.describe(*keeper)
	p.describeVersion(refused)
	return errors.Join(err, p.writeStatus(ctx))
}

// ensureRecord makes the host's state say what the spec does. It leaves p.record nil, and the
// reason in the conditions, if there is no cluster and none can be made.
func (p *pass) ensureRecord(ctx context.Context, release state.Release, refused *refusal) error {
	provisioned := p.object.Annotations[v1alpha1.ProvisionedAnnotation] == string(p.object.UID)
	if p.record == nil && provisioned {
		p.status.Phase = v1alpha1.ClusterUnavailable
		p.setCondition(v1alpha1.ConditionReady, false, v1alpha1.ReasonDataMissing, dataMissing("the host has no data for this cluster"))
		if _, err := p.records.scan(); err != nil { // the operator may have put the folder back
			return err
		}
		return errWaiting
	}

	if p.record == nil && refused != nil {
		p.status.Phase, p.status.ID, p.status.Version, p.status.Endpoint, p.status.TLSServerName = v1alpha1.ClusterPending, "", "", "", ""
		p.setCondition(v1alpha1.ConditionReady, false, refused.reason, refused.message)
		p.describeVersion(refused)
		return nil
	}

	if p.record == nil {
		record := p.desired(state.Cluster{ID: state.NewID()}, release)
		if err := p.records.create(record); err != nil {
			return p.hostError("make the cluster's data", err)
		}
		slog.Info("created", "workspace", record.Owner.Workspace, "cluster", record.Owner.Name, "id", record.ID)
		p.record = record
	} else if err := p.update(ctx, p.desired(*p.record, release)); err != nil {
		return p.hostError("save the cluster's state", err)
	}
	if provisioned {
		return nil
	}
	return p.patchMetadata(ctx, metadataPatch{Annotations: map[string]string{v1alpha1.ProvisionedAnnotation: string(p.object.UID)}})
}

// desired returns record as the object asks for it.
func (p *pass) desired(record state.Cluster, release state.Release) *state.Cluster {
	record.Owner = state.Owner{
		LogicalCluster: kcpwatch.KeyOf(p.object).LogicalCluster.String(),
		UID:            string(p.object.UID),
		Name:           p.object.Name,
		Workspace:      p.workspace.Path,
		Endpoint:       p.workspace.Endpoint,
	}
	record.Lifecycle = state.Active
	record.Release = release
	record.ServerNames = []string{serverName(record.ID)}
	if record.Network == (state.Network{}) {
		record.Network = state.Network(p.object.Spec.Networking)
	}
	return &record
}

func serverName(id state.ID) string { return string(id) + "." + state.DefaultDomain }

// update replaces the record, and returns when the keeper goes by it.
func (p *pass) update(ctx context.Context, next *state.Cluster) error {
	if reflect.DeepEqual(p.record, next) {
		return nil
	}
	if err := p.records.save(next); err != nil {
		return err
	}
	p.record = next
	return p.keepers.reload(ctx, next.ID)
}

type metadataPatch struct {
	// ResourceVersion makes the patch fail on an object that has changed, or been replaced.
	ResourceVersion string            `json:"resourceVersion"`
	Finalizers      *[]string         `json:"finalizers,omitempty"`
	Annotations     map[string]string `json:"annotations,omitempty"`
}

func (p *pass) patchMetadata(ctx context.Context, patch metadataPatch) error {
	patch.ResourceVersion = p.object.ResourceVersion
	object, err := kube.Clusters.On(p.workspace.Client).Patch(ctx, p.object.Name, struct {
		Metadata metadataPatch `json:"metadata"`
	}{patch})
	if err == nil {
		p.object = object
	}
	return err
}

func (p *pass) ownerReference() metav1.OwnerReference {
	return metav1.OwnerReference{
		APIVersion: v1alpha1.SchemeGroupVersion.String(), Kind: kube.Clusters.Name,
		Name: p.object.Name, UID: p.object.UID, Controller: new(true),
	}
}
