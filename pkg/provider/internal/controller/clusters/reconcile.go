package clusters

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

// errWaiting asks for another try, with back-off, at something that no watch would announce. The
// object's conditions say what it is.
var errWaiting = errors.New("waiting")

func isWaiting(err error) bool { return errors.Is(err, errWaiting) }

// pass is one reconciliation of one name.
type pass struct {
	*Controller
	key       kcpwatch.Key
	workspace *kcpwatch.Workspace
	// object is replaced by each write, and never changed: it may be the cache's.
	object *v1alpha1.Cluster
	// credentials are those that name the Cluster.
	credentials []*v1alpha1.Credential
	// record is nil until the cluster has been made on this host.
	record *state.Cluster
	// placement is nil on a lone host, and until the cluster has been placed.
	placement *v1alpha1.Placement
	limits    policies.Limits
	// dataLost is true if the server has said that the cluster's database is missing.
	dataLost bool
	// status is what the phases have found.
	status v1alpha1.ClusterStatus

	// failed is true if the host has failed at something, so that status may not describe the spec.
	failed bool
	// noRoute says why the cluster has no node route, if it needs one.
	noRoute    string
	loadedKeys *state.Keys
}

// begin reads what there is under a key, and revokes. It returns the records of earlier objects too.
func (c *Controller) begin(ctx context.Context, key kcpwatch.Key) (p *pass, strays []*state.Cluster, err error) {
	p = &pass{Controller: c, key: key}
	p.object, p.credentials, p.workspace = c.config.KCP.Cache.Cluster(key)
	strays, err = c.records.load(key)
	if p.object == nil {
		return p, strays, err
	}
	p.status = *p.object.Status.DeepCopy()
	if err != nil {
		return p, nil, p.hostError("read the cluster's state", err)
	}
	placed := c.config.Hosts.Placement(p.object.UID)
	if i := slices.IndexFunc(strays, func(record *state.Cluster) bool {
		// A host that was lost before it told of a new cluster has kept that, and another host has made one.
		superseded := placed != nil && record.Lifecycle == state.Orphaned && placed.Spec.ID != string(record.ID)
		return record.Owner.UID == string(p.object.UID) && !superseded
	}); i >= 0 {
		p.record = strays[i]
		strays = slices.Delete(strays, i, i+1)
	}
	if p.record == nil {
		return p, strays, nil
	}
	p.limits = c.config.Policies.Limits(key.LogicalCluster)
	if err := p.revoke(ctx); err != nil {
		return p, nil, p.hostError("revoke a credential", err)
	}
	return p, strays, nil
}

func (c *Controller) reconcile(ctx context.Context, key kcpwatch.Key) error {
	p, strays, err := c.begin(ctx, key)
	switch {
	case !c.config.Hosts.LeaseValid():
		return nil
	case err != nil && p.object != nil && c.config.Hosts.OwnsCluster(key):
		return errors.Join(err, p.writeStatus(ctx))
	case err != nil:
		return err
	}
	ctx, done := c.interrupter.watch(ctx, p)
	defer done()
	for _, stray := range strays {
		err = errors.Join(err, c.reconcileStray(ctx, stray))
	}
	err = errors.Join(err, p.tidyPlacements(ctx))
	ours, had := c.config.Hosts.OwnsCluster(key), p.record
	if p.object != nil {
		var failure error
		if ours, failure = p.locate(ctx); failure != nil {
			return errors.Join(err, failure)
		}
	}
	if !ours || p.object == nil || p.object.DeletionTimestamp != nil {
		c.updates.give(key)
		c.fetches.drop(key)
		c.meter.endCreation(key, false)
		c.config.Fleets.Observe(key, nodepools.View{})
	}
	if !ours || p.object == nil {
		c.config.Snapshots.Barriers.Remove(key)
	}
	if !ours {
		return err
	} else if p.object != nil && (p.record == nil || p.record != had) { // it may have come from another host
		p.limits = c.config.Policies.Limits(key.LogicalCluster)
		if failure := p.revoke(ctx); failure != nil {
			return errors.Join(err, failure)
		}
	}
	if p.object != nil && p.object.DeletionTimestamp != nil {
		if failure := p.finalize(ctx); failure != nil {
			return errors.Join(err, failure) // its Credentials may still work, so they stay
		}
	} else if p.object != nil {
		err = errors.Join(err, p.run(ctx))
	}
	return errors.Join(err, p.reconcileCredentials(ctx), p.reconcileJoinTokens(ctx))
}

func (p *pass) run(ctx context.Context) error {
	if !slices.Contains(p.object.Finalizers, v1alpha1.ClusterFinalizer) {
		if err := p.patchMetadata(ctx, objects.Metadata{Finalizers: objects.WithFinalizer(p.object, v1alpha1.ClusterFinalizer)}); err != nil {
			return err
		}
	}
	if expired, err := p.expire(ctx); expired || err != nil {
		return err
	}
	if p.record != nil {
		if err := p.restore(ctx); isWaiting(err) {
			return err
		} else if err != nil {
			return errors.Join(p.hostError("save the cluster's state", err), p.writeStatus(ctx))
		}
	}
	if p.dataLost {
		p.status.Phase = v1alpha1.ClusterUnavailable
		p.setCondition(v1alpha1.ConditionReady, verdict{v1alpha1.ReasonDataMissing,
			"the PostgreSQL server has no database for this cluster, and it is never started empty: restore a Snapshot, ask the operator to put the data back, or delete the Cluster"})
		return errors.Join(errWaiting, p.writeStatus(ctx))
	}
	release, refused := p.chooseRelease(ctx)
	err := p.ensureRecord(ctx, release, refused)
	p.describeSchedule()
	if p.record == nil {
		noCluster := verdict{v1alpha1.ReasonWaitingForCluster, "there is no cluster yet: see the Ready condition"}
		p.setCondition(v1alpha1.ConditionKubeconfigReady, noCluster)
		p.setCondition(v1alpha1.ConditionMounted, noCluster)
		p.setCondition(v1alpha1.ConditionSecretsReady, noCluster)
	}
	if isWaiting(err) && p.record == nil && !p.provisioned() { // another host has been quicker
		return err
	} else if err != nil || p.record == nil {
		return errors.Join(err, p.writeStatus(ctx))
	}
	keeper := p.keepers.follow(p.record)
	if keeper == nil {
		return nil // its first report brings this object back
	}
	if p.needsNewerKeeper(*keeper) {
		return p.keepers.end(ctx, p.record.ID)
	}
	kubeconfig, kubeconfigErr := p.ensureKubeconfig(ctx)
	p.setCondition(v1alpha1.ConditionKubeconfigReady, kubeconfig)
	p.describe(*keeper)
	p.describePlace()
	p.describePolicy(*keeper)
	nodesErr := p.describeNodes(*keeper)
	p.setCondition(v1alpha1.ConditionSecretsReady, p.secretsReady(*keeper))
	upToDate, upToDateErr := p.upToDate(*keeper, refused)
	p.setCondition(v1alpha1.ConditionUpToDate, upToDate)
	mount, mountErr := p.ensureMount(ctx)
	p.setCondition(v1alpha1.ConditionMounted, mount)
	err = p.writeStatus(ctx)
	if serves := keeper.State == keeperlink.Ready && p.status.Phase == v1alpha1.ClusterReady; err == nil && (serves || p.status.Phase == v1alpha1.ClusterOff) {
		p.meter.endCreation(p.key, serves)
	}
	return errors.Join(kubeconfigErr, nodesErr, upToDateErr, mountErr, err)
}

// needsNewerKeeper reports whether the record asks for something that a keeper of an earlier release cannot do.
func (p *pass) needsNewerKeeper(keeper keeperlink.Status) bool {
	needsRolls := p.record.RestartedAt != "" || p.record.Power == v1alpha1.PowerOff
	needsNodes := p.record.Controllers != state.Controllers{}
	needsPolicy := p.record.Policy != state.Policy{} || p.config.Hosts.MultiHost()
	return (needsRolls && !keeper.Rolls) || (needsNodes && !keeper.TakesNodes) || (needsPolicy && !keeper.Governed)
}

func (p *pass) patchMetadata(ctx context.Context, patch objects.Metadata) (err error) {
	p.object, err = objects.Patch(ctx, kube.Clusters.On(p.workspace.Client), p.object, patch)
	return err
}

func (p *pass) ownerReference() metav1.OwnerReference {
	return objects.ControllerRef(kube.Clusters.Name, p.object)
}
