package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/fleet"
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
	// status is what the phases have found.
	status v1alpha1.ClusterStatus

	// noRoute says why the cluster has no node route, if it needs one.
	noRoute    string
	loadedKeys *state.Keys
}

// begin reads what there is under a key, and revokes. It returns the records of earlier objects too.
func (c *Controller) begin(ctx context.Context, key kcpwatch.Key) (p *pass, strays []*state.Cluster, err error) {
	p = &pass{Controller: c, key: key}
	p.object, p.credentials, p.workspace = c.config.KCP.Cluster(key)
	if strays, err = c.records.load(key); p.object == nil {
		return p, strays, err
	}
	p.status = *p.object.Status.DeepCopy()
	if err != nil {
		return p, nil, p.hostError("read the cluster's state", err)
	}
	if i := slices.IndexFunc(strays, func(record *state.Cluster) bool { return record.Owner.UID == string(p.object.UID) }); i >= 0 {
		p.record = strays[i]
		strays = slices.Delete(strays, i, i+1)
	}
	if err := p.revoke(ctx); err != nil {
		return p, nil, p.hostError("revoke a credential", err)
	}
	return p, strays, nil
}

func (c *Controller) reconcile(ctx context.Context, key kcpwatch.Key) error {
	p, strays, err := c.begin(ctx, key)
	if err != nil && p.object != nil {
		return errors.Join(err, p.writeStatus(ctx))
	} else if err != nil {
		return err
	}
	if p.object == nil || p.object.DeletionTimestamp != nil {
		c.updates.give(key)
		c.fetches.drop(key)
		c.config.Fleets.Observe(key, fleet.View{})
	}
	ctx, done := c.interrupter.watch(ctx, p)
	defer done()
	for _, stray := range strays {
		err = errors.Join(err, c.reconcileStray(ctx, stray))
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
		if err := p.patchMetadata(ctx, objects.Metadata{Finalizers: objects.With(p.object, v1alpha1.ClusterFinalizer)}); err != nil {
			return err
		}
	}
	if expired, err := p.expire(ctx); expired {
		return err
	}
	if p.record != nil {
		if err := p.restore(ctx); isWaiting(err) {
			return err
		} else if err != nil {
			return errors.Join(p.hostError("save the cluster's state", err), p.writeStatus(ctx))
		}
	}
	release, refused := p.chooseRelease(ctx)
	err := p.ensureRecord(ctx, release, refused)
	if p.describeSchedule(); p.record == nil {
		noCluster := verdict{v1alpha1.ReasonWaitingForCluster, "there is no cluster yet: see the Ready condition"}
		p.setCondition(v1alpha1.ConditionKubeconfigReady, noCluster)
		p.setCondition(v1alpha1.ConditionMounted, noCluster)
		p.setCondition(v1alpha1.ConditionSecretsReady, noCluster)
	}
	if err != nil || p.record == nil {
		return errors.Join(err, p.writeStatus(ctx))
	}
	keeper := p.keepers.follow(p.record)
	if keeper == nil {
		return nil // its first report brings this object back
	}
	// A keeper of an earlier release can do these only by ending.
	if (!keeper.Rolls && (p.record.RestartedAt != "" || p.record.Power == v1alpha1.PowerOff)) || (!keeper.TakesNodes && p.record.Controllers != state.Controllers{}) {
		return p.keepers.end(ctx, p.record.ID)
	}
	kubeconfig, kubeconfigErr := p.ensureKubeconfig(ctx)
	p.setCondition(v1alpha1.ConditionKubeconfigReady, kubeconfig)
	p.describe(*keeper)
	nodesErr := p.describeNodes(*keeper)
	p.setCondition(v1alpha1.ConditionSecretsReady, p.secretsReady(*keeper))
	upToDate, upToDateErr := p.upToDate(*keeper, refused)
	p.setCondition(v1alpha1.ConditionUpToDate, upToDate)
	mount, mountErr := p.ensureMount(ctx)
	p.setCondition(v1alpha1.ConditionMounted, mount)
	return errors.Join(kubeconfigErr, nodesErr, upToDateErr, mountErr, p.writeStatus(ctx))
}

// expire deletes an object whose ttl has run out. Its finalizer does the rest.
func (p *pass) expire(ctx context.Context) (expired bool, err error) {
	if p.status.ExpiresAt = nil; p.object.Spec.TTL == nil {
		return false, nil
	}
	expires := p.object.CreationTimestamp.Add(p.object.Spec.TTL.Duration).Truncate(time.Second)
	p.status.ExpiresAt = new(metav1.NewTime(expires))
	if time.Now().Before(expires) {
		p.queue.AddAfter(p.key, time.Until(expires))
		return false, nil
	}
	// Only as it is in the cache, so that a ttl that has just been extended wins.
	if err := kube.Clusters.On(p.workspace.Client).DeleteUnchanged(ctx, p.object); err != nil {
		return true, err
	}
	objects.Event(ctx, p.workspace, p.ownerReference(), metav1.Condition{
		Reason: v1alpha1.ReasonExpired, Message: fmt.Sprintf("spec.ttl of %s has run out", p.object.Spec.TTL.Duration),
	})
	return true, nil
}

// ensureRecord makes the host's state say what the spec does. It leaves p.record nil, and the
// reason in the conditions, if there is no cluster and none can be made.
func (p *pass) ensureRecord(ctx context.Context, release state.Release, refused *verdict) error {
	provisioned := p.object.Annotations[v1alpha1.ProvisionedAnnotation] == string(p.object.UID)
	if p.record == nil && provisioned {
		p.status.Phase = v1alpha1.ClusterUnavailable
		p.setCondition(v1alpha1.ConditionReady, dataMissing("the host has no data for this cluster"))
		if _, err := p.records.scan(); err != nil { // the operator may have put the folder back
			return err
		}
		return errWaiting
	}
	if p.record == nil && p.startsFrom() != "" {
		if why := p.clone(ctx); p.record == nil {
			refused = &why
			p.setCondition(v1alpha1.ConditionRestored, why)
		} else {
			release = p.record.Release
			p.setCondition(v1alpha1.ConditionRestored, restored(p.startsFrom()))
		}
	} else if p.record == nil {
		p.fetches.drop(p.key)
		meta.RemoveStatusCondition(&p.status.Conditions, v1alpha1.ConditionRestored)
	}
	if p.record == nil && refused != nil {
		p.status = v1alpha1.ClusterStatus{Phase: v1alpha1.ClusterPending, ExpiresAt: p.status.ExpiresAt, Conditions: p.status.Conditions}
		p.setCondition(v1alpha1.ConditionReady, *refused)
		p.setCondition(v1alpha1.ConditionUpToDate, *refused)
		return nil
	}

	if p.record == nil {
		if err := p.createRecord(ctx, p.desired(state.Cluster{}, release)); err != nil {
			return p.hostError("make the cluster's data", err)
		}
	}
	next := p.desired(*p.record, release)
	var err error
	if next.ServerNames, err = p.serverNames(next.ID); err != nil {
		return p.hostError("save the cluster's names", err)
	} else if err := p.desireNodes(ctx, next); err != nil {
		return p.hostError("lease a node port", err)
	} else if err := p.update(ctx, next); err != nil {
		return p.hostError("save the cluster's state", err)
	}
	if err := p.records.dir.Bind(objectName(p.key), p.record.ID); err != nil {
		return p.hostError("save the cluster's names", err)
	}
	if provisioned {
		return nil
	}
	return p.patchMetadata(ctx, objects.Metadata{Annotations: map[string]string{v1alpha1.ProvisionedAnnotation: string(p.object.UID)}})
}

// createRecord claims a spare, or else makes a new cluster.
func (p *pass) createRecord(ctx context.Context, record *state.Cluster) (err error) {
	var claimed bool
	store := p.records.adopt
	if record.ID, claimed = p.spares.claim(record); !claimed {
		record.ID, store = state.NewID(), func(record *state.Cluster) error { return p.records.create(record) }
	}
	record.ServerNames, err = p.serverNames(record.ID)
	if err = errors.Join(err, store(record)); err != nil {
		return err
	}
	slog.Info("created", "workspace", record.Owner.Workspace, "cluster", record.Owner.Name, "id", record.ID, "spare", claimed)
	if p.record = record; !claimed {
		return nil
	}
	if err := p.keepers.reload(ctx, record.ID); err != nil {
		return err
	}
	return p.keepers.Wake(ctx, record.ID)
}

// sameRecord takes an empty list for none, as the file does.
var sameRecord = func() func(a, b any) bool {
	equalities := equality.Semantic.Copy()
	_ = equalities.AddFuncs(func(a, b netip.Prefix) bool { return a == b }, func(a, b netip.AddrPort) bool { return a == b }, time.Time.Equal) // it fails only on another signature
	return equalities.DeepEqual
}()

// update replaces the record, and returns when the keeper goes by it.
func (p *pass) update(ctx context.Context, next *state.Cluster) error {
	if !sameRecord(p.record, next) {
		p.keepers.current.Delete(next.ID)
		if err := p.records.save(next); err != nil {
			return err
		}
		p.record = next
	}
	return p.keepers.reload(ctx, next.ID)
}

func (p *pass) keys() (_ *state.Keys, err error) {
	if p.loadedKeys == nil {
		p.loadedKeys, err = p.records.dir.Cluster(p.record.ID).Keys()
	}
	return p.loadedKeys, err
}

// server returns the cluster's entry in a kubeconfig.
func (p *pass) server(keys *state.Keys) *clientcmdapi.Cluster {
	server := &clientcmdapi.Cluster{CertificateAuthorityData: []byte(keys.ServerCA.Cert)}
	if server.Server, server.TLSServerName = p.config.Names.endpoint(p.record.ID); strings.Contains(server.Server, server.TLSServerName) {
		server.TLSServerName = ""
	}
	return server
}
