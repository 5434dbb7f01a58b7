// Package desired computes a cluster's record from its Cluster's spec, the host's settings and the Policies. It does no
// I/O.
//
// A spec field reaches k3s in two steps: applySpec copies it into the record, and package k3s turns the record into
// arguments. A change to a field of state.Settings causes a roll.
package desired

import (
	"cmp"
	"net/netip"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
)

var defaultAuditRetention = v1alpha1.AuditRetention{MaxSizeMB: 10, MaxAgeDays: 7, MaxBackups: 7}

// emptySpec is an empty ClusterSpec with the defaults that kcp fills in.
var emptySpec = v1alpha1.ClusterSpec{
	Networking: v1alpha1.Networking{PodCIDR: "10.42.0.0/16", ServiceCIDR: "10.43.0.0/16", DNSDomain: "cluster.local"},
}

// Record returns a copy of record that matches the Cluster, and runs release. It leaves the server names, the node
// route and the vault's grant as they are, because those have to be allocated.
func Record(s *scope.Scope, record state.Cluster, release state.Release) *state.Cluster {
	record.Owner = state.Owner{
		LogicalCluster: s.Key.LogicalCluster.String(),
		UID:            string(s.Cluster.UID),
		Name:           s.Cluster.Name,
		Workspace:      s.Workspace.Path,
		Endpoint:       s.Workspace.Endpoint,
	}
	record.OwnerUser = v1alpha1.OwnerOf(s.Cluster)
	record.Lifecycle = state.Active
	record.LastSpec, record.LastLabels = nil, nil // an orphan whose Cluster has come back is no longer deleted
	record.Release = release

	// A clone inherits access settings from its source, so its own spec is not enough.
	spec := s.Cluster.Spec
	record.Access = spec.EffectiveAccess(record.Inherited)
	spec.APIServer, spec.AdminAccess = record.Access.APIServer, record.Access.AdminAccess
	applySpec(&record, spec, &s.Host.Settings)
	applySecrets(&record, s.Host.ESO.Load().Installed)
	applyPolicy(&record, s)
	applyRevocation(&record, spec.CertificatesRevokedAt, s.Host.AccessCutoff)
	return &record
}

// NewRecord is Record for a cluster that is about to be created.
func NewRecord(s *scope.Scope, record state.Cluster, release state.Release) *state.Cluster {
	record.Datastore, record.ServesEndpointPath = s.Datastore(), true
	record.Template = cmp.Or(record.Template, s.NewTemplate) // an undeleted cluster has its own
	if s.Placement != nil {
		record.Epoch = s.Placement.Spec.Epoch
	}
	return Record(s, record, release)
}

// Spare returns the record of an empty spare, which fits a new Cluster with an empty spec. It has no id yet.
func Spare(host *scope.Host) *state.Cluster {
	version, _ := host.Catalog.Load().Channel(v1alpha1.DefaultChannel)
	record := &state.Cluster{
		Lifecycle:          state.Spare,
		ServesEndpointPath: true,
		Datastore:          host.Datastore,
		Release:            state.Release{Version: version.Version, Binary: version.Binary},
		Secrets:            state.Secrets{Enabled: true, ESO: host.ESO.Load().Installed},
	}
	applySpec(record, emptySpec, &host.Settings)
	record.Power = v1alpha1.PowerAuto
	return record
}

// PreparedSpare returns the record of a spare that is like a new cluster, and belongs to the same workspace. It has no
// id yet, and nothing by which anyone could log in to it or it could log in to the vault.
func PreparedSpare(like *state.Cluster) *state.Cluster {
	record := state.Cluster{
		Lifecycle:           state.Prepared,
		Owner:               state.Owner{LogicalCluster: like.Owner.LogicalCluster, Workspace: like.Owner.Workspace},
		ServesEndpointPath:  true,
		Datastore:           like.Datastore,
		Network:             like.Network,
		Audit:               like.Audit,
		Power:               v1alpha1.PowerAuto,
		Secrets:             state.Secrets{Enabled: like.Secrets.Enabled, ESO: like.Secrets.ESO},
		Template:            like.Template,
		Policy:              like.Policy,
		Limits:              like.Limits,
		Capacity:            like.Capacity,
		FrontURL:            like.FrontURL,
		EgressAllow:         like.EgressAllow,
		CertificateLifetime: like.CertificateLifetime,
	}
	record.Policy.LimitsAwake = false // the pool checks that limit before it starts a spare
	return record.WithSettings(like.Settings())
}

// applySpec fills in what follows from a spec and the operator's settings alone.
func applySpec(record *state.Cluster, spec v1alpha1.ClusterSpec, settings *scope.Settings) {
	record.Power = spec.Power
	record.IdleTimeout = ptr.Deref(spec.IdleTimeout, metav1.Duration{}).Duration
	record.RestartedAt = spec.RestartedAt
	record.CNI = spec.Networking.CNI
	record.AdminAccess = Prefixes(spec.AdminAccess)
	record.Controllers = state.Controllers{Manager: *spec.ControllerManager.DeepCopy(), Scheduler: spec.Scheduler}
	if n := spec.Networking; record.Network == (state.Network{}) {
		record.Network = state.Network{PodCIDR: n.PodCIDR, ServiceCIDR: n.ServiceCIDR, DNSDomain: n.DNSDomain}
	}

	// The audit log's retention is kept apart from the apiserver's settings, because a change of it needs no roll.
	audit, caps := spec.APIServer.Audit, settings.AuditCaps
	record.APIServer = *spec.APIServer.DeepCopy()
	record.APIServer.Audit = v1alpha1.Audit{Level: cmp.Or(audit.Level, v1alpha1.AuditMetadata)}
	record.Audit = v1alpha1.AuditRetention{
		MaxSizeMB:  min(cmp.Or(audit.MaxSizeMB, defaultAuditRetention.MaxSizeMB), caps.MaxSizeMB),
		MaxAgeDays: min(cmp.Or(audit.MaxAgeDays, defaultAuditRetention.MaxAgeDays), caps.MaxAgeDays),
		MaxBackups: min(cmp.Or(audit.MaxBackups, defaultAuditRetention.MaxBackups), caps.MaxBackups),
	}

	record.Capacity = settings.Capacity
	record.CertificateLifetime = settings.Self.CertificateLifetime
	record.FrontURL = settings.FrontURL()
	record.EgressAllow = settings.EgressAllow
	record.Limits = settings.Limits
}

// applySecrets fills in the cluster's access to secrets. Until the host has found its External Secrets, the record
// keeps the one that it names.
func applySecrets(record *state.Cluster, eso state.ESO) {
	spec := record.Access.Secrets
	if !spec.IsEnabled() {
		record.Secrets = state.Secrets{}
		return
	}
	record.Secrets = state.Secrets{
		Enabled: true,
		Write:   spec.Access == v1alpha1.SecretsReadWrite,
		Paths:   spec.Paths,
		Grant:   record.Secrets.Grant,
		ESO:     cmp.Or(eso, record.Secrets.ESO),
	}
}

// applyPolicy fills in what the keeper has to know of the workspace's limits.
func applyPolicy(record *state.Cluster, s *scope.Scope) {
	memory, datastore := s.Limits.Cluster()
	limitsAwake, awakeShare := s.Limits.Awake()
	maxTTL, _ := s.Limits.TTL()
	record.Capacity.MemoryMB = int(memory.Max)
	record.Policy = state.Policy{
		LimitsAwake:    limitsAwake,
		AwakeShare:     awakeShare,
		TTLBounded:     record.Policy.TTLBounded || (s.Record == nil && maxTTL > 0),
		MaxDatastoreMB: int(datastore.Max),
		SizeLimit:      datastore.String(),
	}
	if at, ok := PowerOffTime(s, record); ok && !time.Now().Before(at) {
		record.Power = v1alpha1.PowerOff
	}
}

// applyRevocation serves spec.certificatesRevokedAt. It uses the host's clock and not the field's value, and never
// moves the time back.
func applyRevocation(record *state.Cluster, request string, cutoff state.AccessCutoff) {
	if request != "" && request != record.Revocation.Request {
		record.Revocation = state.Revocation{Request: request, Time: time.Now().UTC()}
	}
	if cutoff.Time.After(record.Revocation.Time) { // a revocation after the backup may have been lost
		record.Revocation.Time = cutoff.Time
	}
}

// PowerOffTime returns when a cluster is switched off, if it was created under a Policy's maxTTL and its spec.ttl now
// reaches past that. It is not deleted, because the limit may be what has changed.
func PowerOffTime(s *scope.Scope, record *state.Cluster) (_ time.Time, ok bool) {
	maxTTL, _ := s.Limits.TTL()
	end := s.Cluster.CreationTimestamp.Add(maxTTL)
	// Compare the expiry, and not spec.ttl: a ttl within the limit may count from a later change.
	expiresInTime := s.Status.ExpiresAt != nil && !s.Status.ExpiresAt.After(end)
	return end, record.Policy.TTLBounded && maxTTL > 0 && !expiresInTime
}

// Prefixes parses a spec's CIDRs. The schema allows only valid ones, and any other would contain no address.
func Prefixes(cidrs []string) (prefixes []netip.Prefix) {
	for _, cidr := range cidrs {
		prefix, _ := netip.ParsePrefix(cidr)
		prefixes = append(prefixes, prefix.Masked())
	}
	return prefixes
}
