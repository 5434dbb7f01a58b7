package clusters

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/storage/postgres"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

// verdict is a type of this package so that its many literals need no field names.
type verdict conditions.State

// trueFor holds the reasons for which each of a Cluster's conditions is true.
var trueFor = map[string][]string{
	v1alpha1.ConditionReady:              {v1alpha1.ReasonServing, v1alpha1.ReasonAsleep, v1alpha1.ReasonWaking},
	v1alpha1.ConditionKubeconfigReady:    {v1alpha1.ReasonIssued},
	v1alpha1.ConditionMounted:            {v1alpha1.ReasonMounted},
	v1alpha1.ConditionSecretsReady:       {v1alpha1.ReasonStoreValid, v1alpha1.ReasonIdle},
	v1alpha1.ConditionUpToDate:           {v1alpha1.ReasonCurrent},
	v1alpha1.ConditionPlaced:             {v1alpha1.ReasonPlaced},
	v1alpha1.ConditionWithinPolicy:       {v1alpha1.ReasonAllowed},
	v1alpha1.ConditionAddonsReady:        {v1alpha1.ReasonApplied},
	v1alpha1.ConditionRestored:           {v1alpha1.ReasonRestored},
	v1alpha1.ConditionSnapshotsScheduled: {v1alpha1.ReasonScheduled},
}

func (p *pass) setCondition(kind string, v verdict) {
	conditions.Set(&p.status.Conditions, p.object, kind, conditions.State(v), trueFor[kind]...)
}

func dataMissing(what string) verdict {
	return verdict{v1alpha1.ReasonDataMissing, what + ", and it is never started empty: ask the operator to put the data back, or delete the Cluster"}
}

func controlPlaneFailed(name, cause string) verdict {
	return verdict{v1alpha1.ReasonControlPlaneFailed, fmt.Sprintf(
		"%s; it is being started again. If it keeps failing, read kubectl slipway logs %[2]s, and then undo the last "+
			"change to the spec, run kubectl slipway restore %[2]s SNAPSHOT, or ask the operator", cause, name)}
}

// hostError tells the tenant what failed, without the host's paths, and returns err for the log.
func (p *pass) hostError(action string, err error) error {
	p.failed = true
	message := "the host could not " + action
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		message += " (" + errno.Error() + ")"
	}
	switch p.status.Phase {
	case "":
		p.status.Phase = v1alpha1.ClusterPending
	case v1alpha1.ClusterReady:
		p.status.Phase = v1alpha1.ClusterUnavailable
	}
	if errors.Is(err, postgres.ErrUnavailable) {
		p.setCondition(v1alpha1.ConditionReady, verdict{v1alpha1.ReasonDatastoreUnavailable, postgres.Explain(err)})
	} else {
		p.setCondition(v1alpha1.ConditionReady, verdict{v1alpha1.ReasonHostError, message + ": ask its operator to read the provider's log"})
	}
	return fmt.Errorf("%s: %w", action, err)
}

// describe fills in the status of a cluster that exists on this host.
func (p *pass) describe(keeper keeperlink.Status) {
	names := p.config.Names
	p.status.ID = string(p.record.ID)
	p.status.URL, p.status.URLCertificateAuthority = names.virtualURL(p.record.Owner), names.CA.Cert
	p.status.Endpoint, p.status.TLSServerName = names.endpoint(p.record.ID)
	p.status.Version = keeper.Served.Version
	p.status.Audit, p.status.Inherited = p.record.Audit, nil
	if p.object.Spec.InheritsAccess() {
		p.status.Inherited = p.record.Inherited
	}

	p.status.Power, p.status.ActiveSlot, p.status.LastUsed = v1alpha1.Awake, keeper.Slot, nil
	if resting(keeper) || keeper.State == keeperlink.HostFull || keeper.State == keeperlink.PolicyLimit {
		p.status.Power, p.status.ActiveSlot = v1alpha1.Asleep, ""
	}
	if use := keeper.LastUse; !use.At.IsZero() {
		p.status.LastUsed = &v1alpha1.Use{Time: metav1.NewTime(use.At.Truncate(time.Second)), User: use.By}
	}
	var ready verdict
	p.status.Phase, ready = p.readiness(keeper)
	p.setCondition(v1alpha1.ConditionReady, ready)
}

func (p *pass) readiness(keeper keeperlink.Status) (v1alpha1.ClusterPhase, verdict) {
	notReady := v1alpha1.ClusterUnavailable
	// A spare has served, but not yet this tenant.
	if keeper.Served.Version == "" || p.status.Phase == "" || p.status.Phase == v1alpha1.ClusterPending || p.status.Phase == v1alpha1.ClusterProvisioning {
		notReady = v1alpha1.ClusterProvisioning
	}
	// A keeper that rolls serves whatever it is asked for. A failure counts only for what is asked now.
	switch current := keeper.Revision == p.record.Revision() || keeper.Revision == ""; {
	case p.record.Power == v1alpha1.PowerOff && p.object.Spec.Power != v1alpha1.PowerOff:
		_, limit := p.limits.TTL()
		return v1alpha1.ClusterOff, *limited("the cluster is switched off, as it is past its time: " + limit + "; its data stays until spec.ttl runs out, and can be cloned")
	case p.record.Power == v1alpha1.PowerOff:
		return v1alpha1.ClusterOff, verdict{v1alpha1.ReasonPoweredOff, "spec.power is Off: set it to Auto or On"}
	case keeper.Fault.State == keeperlink.DataMissing, keeper.State == keeperlink.DataMissing:
		return v1alpha1.ClusterUnavailable, verdict{v1alpha1.ReasonDataMissing, cmp.Or(keeper.Fault.Message, keeper.Message)}
	case keeper.Fault.State == keeperlink.DatastoreDown, keeper.State == keeperlink.DatastoreDown:
		return notReady, verdict{v1alpha1.ReasonDatastoreUnavailable, cmp.Or(keeper.Fault.Message, keeper.Message)}
	case keeper.Fault.State != "":
		return notReady, verdict{v1alpha1.ReasonHostError, keeper.Fault.Message}
	case keeper.State == keeperlink.Ready && (current || keeper.Rolls):
		return v1alpha1.ClusterReady, verdict{v1alpha1.ReasonServing, "the API answers and the controllers run"}
	case keeper.State == keeperlink.Asleep && p.config.Policies.Refusal(policies.Awake, p.key) != "":
		return v1alpha1.ClusterReady, verdict{v1alpha1.ReasonAsleep, "the cluster sleeps, and wakes only when a Policy has room: see the condition WithinPolicy"}
	case keeper.State == keeperlink.Asleep:
		return v1alpha1.ClusterReady, verdict{v1alpha1.ReasonAsleep, "the cluster sleeps, and the next request wakes it"}
	case keeper.State == keeperlink.Waking:
		return v1alpha1.ClusterReady, verdict{v1alpha1.ReasonWaking, cmp.Or(keeper.Message, "the cluster wakes, and requests wait for it")}
	case keeper.State == keeperlink.HostFull:
		return notReady, verdict{v1alpha1.ReasonHostFull, keeper.Message + "; it starts when there is room"}
	case keeper.State == keeperlink.PolicyLimit:
		return notReady, *limited(keeper.Message + "; the cluster starts when there is room")
	case keeper.State == keeperlink.Starting && current && keeper.Message != "":
		return notReady, verdict{v1alpha1.ReasonStarting, keeper.Message}
	case keeper.State == keeperlink.Failed && current:
		return notReady, controlPlaneFailed(p.object.Name, keeper.Message)
	}
	return notReady, verdict{v1alpha1.ReasonStarting, "starting k3s " + p.record.Release.Version}
}

// upToDate returns the verdict of that condition. refused says why the spec's version was refused, if it was.
func (p *pass) upToDate(keeper keeperlink.Status, refused *verdict) (verdict, error) {
	switch name := p.refusedName(); {
	case refused != nil:
		return *refused, nil
	case name != "":
		return verdict{v1alpha1.ReasonNameTaken, fmt.Sprintf("%s is the operator's or another cluster's: remove it from spec.tlsSANs", name)}, errWaiting
	case keeper.Failure.Revision == p.record.Revision():
		return verdict{v1alpha1.ReasonRollFailed, fmt.Sprintf("%s; the cluster goes on as it was, on %s", keeper.Failure.Message, keeper.Served.Version)}, nil
	case keeper.Roll != "":
		return verdict{v1alpha1.ReasonUpdating, keeper.Roll}, nil
	case keeper.Served.Revision != p.record.Revision() && resting(keeper):
		return verdict{v1alpha1.ReasonAtNextWake, "the cluster takes " + p.record.Release.Version + " with these settings when it next starts"}, nil
	case keeper.Served.Revision != p.record.Revision():
		return verdict{v1alpha1.ReasonUpdating, p.record.Release.Version + " has not served with these settings yet"}, nil
	default:
		return verdict{v1alpha1.ReasonCurrent, "the cluster runs " + keeper.Served.Version}, nil
	}
}

// writeStatus writes the status if it has changed.
func (p *pass) writeStatus(ctx context.Context) error {
	if !p.failed {
		p.status.ObservedGeneration = p.object.Generation
	}
	before := p.object.Status
	if equality.Semantic.DeepEqual(before, p.status) {
		return nil
	}
	next := p.object.DeepCopy()
	next.Status = p.status
	written, err := kube.Clusters.On(p.workspace.Client).Update(ctx, next, "status")
	if err != nil {
		return fmt.Errorf("write the status: %w", err)
	}
	p.object = written
	objects.RecordConditionEvents(ctx, p.workspace, p.ownerReference(), before.Conditions, p.status.Conditions)
	return nil
}

func (p *pass) describeSchedule() {
	if p.object.Spec.Snapshots.Schedule == "" {
		meta.RemoveStatusCondition(&p.status.Conditions, v1alpha1.ConditionSnapshotsScheduled)
		return
	}
	p.setCondition(v1alpha1.ConditionSnapshotsScheduled, verdict(p.config.Snapshots.Schedule(p.object)))
}
