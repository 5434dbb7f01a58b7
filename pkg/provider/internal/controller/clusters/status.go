package clusters

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/addresses"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/credentials"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/keepers"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/mount"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/placement"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/templates"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// reconcileStatus fills in the status of a cluster that this host has, and maintains its kubeconfig Secret and its
// mount.
//
// To add a condition:
//
//  1. Declare it in apis/v1alpha1, name it in the comment of ClusterStatus.Conditions, and run "make generate".
//  2. List its True reasons in scope.trueReasons, and give each new reason a row in docs/troubleshooting.md.
//  3. Set it here, and also in setNoClusterConditions if it should show before the cluster exists.
//  4. If the Cluster has not reached its spec without it, list it in scope.summarized, and in package conditions list
//     the reasons that a user has to mend.
//  5. Check objects.eventTypeOf, which decides whether a change of the reason is an Event, and of which type.
func (r *reconciler) reconcileStatus(ctx context.Context, s *scope.Scope) error {
	r.Host.Keepers.Track(s.Record)
	reported := r.Host.Keepers.Status(s.Record.ID)
	if reported == nil {
		return reconcile.Waiting("", "the keeper's first report requeues the Cluster")
	}
	keeper := *reported
	// report sets a condition from a step whose failure does not stop the others.
	report := func(conditionType string, state conditions.State, err error) {
		s.SetCondition(conditionType, cmp.Or(reconcile.StateOf(err), state))
		s.AddError(err)
	}
	s.StatusKnown = true
	setStatusFields(s, keeper)
	r.setScheduleCondition(s)

	kubeconfig, err := credentials.ReconcileKubeconfig(ctx, s)
	report(v1alpha1.ConditionKubeconfigReady, kubeconfig, err)

	wakeRefusal := r.Policies.LastRefusal(policies.Awake, s.Key)
	phase, ready := readyCondition(s, keeper, wakeRefusal)
	s.Status.Phase = phase
	s.SetCondition(v1alpha1.ConditionReady, ready)
	s.SetCondition(v1alpha1.ConditionPlaced, placement.Condition(s))
	setPolicyCondition(s, keeper, wakeRefusal)
	setUsage(s, keeper)
	templates.SetCondition(s, keeper)
	r.NodePools.Observe(s.Key, setNodeStatus(s, keeper))
	s.SetCondition(v1alpha1.ConditionSecretsReady, secretsCondition(s, keeper, r.Vaults.RequestLogin(s.Record)))
	report(v1alpha1.ConditionUpToDate, upToDateCondition(s, keeper), cmp.Or(s.ReleaseErr, addresses.CheckNames(s)))

	mounted, err := mount.Reconcile(ctx, s)
	report(v1alpha1.ConditionMounted, mounted, err)
	return nil
}

func setStatusFields(s *scope.Scope, keeper keeperlink.Status) {
	status, host, record := &s.Status, s.Host, s.Record
	status.ID = string(record.ID)
	status.Host = host.Registry.Name()
	status.Datastore = s.Datastore()
	status.Version = keeper.Served.Version
	status.Audit = record.Audit
	status.URL = host.FrontURL() + v1alpha1.ClusterURLPath(record.Owner.LogicalCluster, record.Owner.Name)
	status.URLCertificateAuthority = host.Self.CA.Cert
	status.Endpoint, status.TLSServerName = host.Endpoint(record), host.ServerName(record.ID)
	status.ServiceAccountIssuer = record.Settings().Issuer(record.ID, record.FrontURL)

	status.Inherited = nil
	if s.Cluster.Spec.InheritsAccess() {
		status.Inherited = record.Inherited
	}
	status.Power, status.ActiveSlot = v1alpha1.Awake, keeper.Slot
	if keepers.IsStopped(keeper) || keeper.State == keeperlink.HostFull || keeper.State == keeperlink.PolicyLimit {
		status.Power, status.ActiveSlot = v1alpha1.Asleep, ""
	}
	status.LastUsed = nil
	if use := keeper.LastUse; !use.At.IsZero() {
		status.LastUsed = &v1alpha1.Use{Time: metav1.NewTime(use.At.Truncate(time.Second)), User: use.By}
	}
}

// readyCondition returns the phase and the Ready condition of a cluster.
func readyCondition(
	s *scope.Scope, keeper keeperlink.Status, wakeRefusal error,
) (v1alpha1.ClusterPhase, conditions.State) {
	if s.Record.Power == v1alpha1.PowerOff {
		if _, limit := s.Limits.TTL(); s.Cluster.Spec.Power != v1alpha1.PowerOff {
			return v1alpha1.ClusterOff, conditions.New(v1alpha1.ReasonPolicyLimit, "the cluster is switched off, "+
				"as it is past its time: %s; its data stays until spec.ttl runs out, and can be cloned", limit)
		}
		return v1alpha1.ClusterOff, conditions.New(v1alpha1.ReasonPoweredOff, "spec.power is Off: set it to Auto or On")
	}
	// A cluster that has never served its tenant is Provisioning. A claimed spare has served, but not this tenant, so
	// the stored phase counts too.
	notReady, stored := v1alpha1.ClusterUnavailable, cmp.Or(s.Status.Phase, v1alpha1.ClusterPending)
	if keeper.Served.Version == "" || stored == v1alpha1.ClusterPending || stored == v1alpha1.ClusterProvisioning {
		notReady = v1alpha1.ClusterProvisioning
	}
	// A failure counts only for the settings that are asked for now.
	isCurrent := keeper.Revision == s.Record.Revision() || keeper.Revision == ""
	fault, message := keeper.Fault.State, cmp.Or(keeper.Fault.Message, keeper.Message)

	switch {
	case fault == keeperlink.DataMissing, keeper.State == keeperlink.DataMissing:
		return v1alpha1.ClusterUnavailable, conditions.New(v1alpha1.ReasonDataMissing, "%s", message)
	case fault == keeperlink.DatastoreUnavailable, keeper.State == keeperlink.DatastoreUnavailable:
		return notReady, conditions.New(v1alpha1.ReasonDatastoreUnavailable, "%s", message)
	case fault != "":
		return notReady, conditions.New(v1alpha1.ReasonHostError, "%s", message)
	case keeper.State == keeperlink.Ready:
		return v1alpha1.ClusterReady, conditions.New(v1alpha1.ReasonServing, "the API answers and the controllers run")
	case keeper.State == keeperlink.Asleep && wakeRefusal != nil:
		return v1alpha1.ClusterReady, conditions.New(v1alpha1.ReasonAsleep,
			"the cluster sleeps, and wakes only when a Policy has room: see the condition WithinPolicy")
	case keeper.State == keeperlink.Asleep && keeper.Frozen:
		return v1alpha1.ClusterReady, conditions.New(v1alpha1.ReasonAsleep,
			"the cluster is in light sleep, and the next request wakes it at once")
	case keeper.State == keeperlink.Asleep:
		return v1alpha1.ClusterReady, conditions.New(v1alpha1.ReasonAsleep,
			"the cluster is in deep sleep, and the next request wakes it")
	case keeper.State == keeperlink.Waking:
		message = cmp.Or(message, "the cluster wakes, and requests wait for it")
		return v1alpha1.ClusterReady, conditions.New(v1alpha1.ReasonWaking, "%s", message)
	case keeper.State == keeperlink.HostFull:
		return notReady, conditions.New(v1alpha1.ReasonHostFull, "%s; it starts when there is room", message)
	case keeper.State == keeperlink.PolicyLimit:
		return notReady, conditions.New(v1alpha1.ReasonPolicyLimit,
			"%s; the cluster starts when there is room", message)
	case keeper.State == keeperlink.Starting && isCurrent && message != "":
		return notReady, conditions.New(v1alpha1.ReasonStarting, "%s", message)
	case keeper.State == keeperlink.Failed && isCurrent:
		return notReady, conditions.New(v1alpha1.ReasonControlPlaneFailed,
			"%s; it is being started again. If it keeps failing, read kubectl slipway logs %[2]s, "+
				"and then undo the last change to the spec, run kubectl slipway restore %[2]s SNAPSHOT, "+
				"or ask the operator", message, s.Cluster.Name)
	}
	return notReady, conditions.New(v1alpha1.ReasonStarting, "starting k3s %s", s.Record.Release.Version)
}

// upToDateCondition says whether the cluster runs with the settings in its record.
func upToDateCondition(s *scope.Scope, keeper keeperlink.Status) conditions.State {
	revision, version := s.Record.Revision(), s.Record.Release.Version
	switch {
	case keeper.Failure.Revision == revision:
		return conditions.New(v1alpha1.ReasonRollFailed,
			"%s; the cluster goes on as it was, on %s", keeper.Failure.Message, keeper.Served.Version)
	case keeper.Roll != "":
		return conditions.New(v1alpha1.ReasonUpdating, "%s", keeper.Roll)
	case keeper.Served.Revision == revision:
		return conditions.New(v1alpha1.ReasonCurrent, "the cluster runs %s", keeper.Served.Version)
	case keepers.IsStopped(keeper):
		return conditions.New(v1alpha1.ReasonAtNextWake,
			"the cluster takes %s with these settings when it next starts", version)
	}
	return conditions.New(v1alpha1.ReasonUpdating, "%s has not served with these settings yet", version)
}

// secretsCondition returns the SecretsReady condition. It reports first the faults that only the operator can repair.
// The bridge is the part of the keeper that runs External Secrets.
func secretsCondition(s *scope.Scope, keeper keeperlink.Status, loginErr error) conditions.State {
	bridge := conditions.State{Reason: keeper.Secrets.Reason, Message: keeper.Secrets.Message}
	bridgeIsOff := bridge.Reason == "" || bridge.Reason == v1alpha1.ReasonDisabled
	switch enabled := s.Record.Secrets.Enabled; {
	case !enabled && (keeper.State != keeperlink.Ready || bridgeIsOff):
		return conditions.New(v1alpha1.ReasonDisabled,
			"secrets.enabled is false, in the spec or in what a clone has inherited")
	case !enabled && bridge.Reason == v1alpha1.ReasonBridgeFailed:
		return bridge
	case !enabled:
		return conditions.New(v1alpha1.ReasonStarting, "switching the bridge off")
	case loginErr != nil:
		return reconcile.StateOf(loginErr)
	case s.Record.Secrets.ESO.Binary == "":
		return s.Host.ESO.Load().Missing
	case keeper.State == keeperlink.Asleep || keeper.State == keeperlink.Waking:
		return conditions.New(v1alpha1.ReasonIdle,
			"the vault answers, and External Secrets runs only while the cluster is awake")
	case keeper.State != keeperlink.Ready:
		return conditions.New(v1alpha1.ReasonWaitingForCluster, "the cluster is not Ready")
	case bridgeIsOff:
		return conditions.New(v1alpha1.ReasonStarting, "switching the bridge on")
	}
	return bridge
}

// setNodeStatus sets status.nodeEndpoint and the AddonsReady condition, and returns what the node pools have to know.
func setNodeStatus(s *scope.Scope, keeper keeperlink.Status) nodepools.View {
	s.Status.NodeEndpoint = ""
	if s.NodeRouteErr != nil {
		s.AddError(s.NodeRouteErr)
		s.SetCondition(v1alpha1.ConditionAddonsReady, reconcile.StateOf(s.NodeRouteErr))
		return nodepools.View{Record: s.Record, Keeper: keeper, NodeRouteErr: s.NodeRouteErr}
	}
	endpoint := s.Record.Nodes.Endpoint
	if !endpoint.IsValid() {
		s.RemoveCondition(v1alpha1.ConditionAddonsReady)
		return nodepools.View{}
	}
	s.Status.NodeEndpoint = "https://" + endpoint.String()
	addons := conditions.State{Reason: keeper.Addons.Reason, Message: keeper.Addons.Message}
	// A sleeping cluster reports nothing, and its add-ons stay as they were.
	if addons.Reason == "" && !meta.IsStatusConditionTrue(s.Status.Conditions, v1alpha1.ConditionAddonsReady) {
		addons = conditions.New(v1alpha1.ReasonStarting, "they are applied once a control plane for nodes serves")
	}
	s.SetCondition(v1alpha1.ConditionAddonsReady, addons)
	return nodepools.View{Record: s.Record, Keeper: keeper}
}

func (r *reconciler) setScheduleCondition(s *scope.Scope) {
	if s.Cluster.Spec.Snapshots.Schedule == "" {
		s.RemoveCondition(v1alpha1.ConditionSnapshotsScheduled)
		return
	}
	s.SetCondition(v1alpha1.ConditionSnapshotsScheduled, r.Snapshots.Scheduler.Condition(s.Cluster))
}
