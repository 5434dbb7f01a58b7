package clusters

import (
	"cmp"
	"net/netip"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

var defaultRetention = v1alpha1.AuditRetention{MaxSizeMB: 10, MaxAgeDays: 7, MaxBackups: 7}

// desired returns record as the object, and the operator, ask for it, but for its names.
func (p *pass) desired(record state.Cluster, release state.Release) *state.Cluster {
	record.Owner = state.Owner{
		LogicalCluster: p.key.LogicalCluster.String(),
		UID:            string(p.object.UID),
		Name:           p.object.Name,
		Workspace:      p.workspace.Path,
		Endpoint:       p.workspace.Endpoint,
	}
	record.Lifecycle, record.Release = state.Active, release
	record.LastSpec, record.LastLabels = nil, nil // an orphan whose object has returned is no longer deleted
	record.CNI = p.object.Spec.Networking.CNI
	record.Access = p.object.Spec.EffectiveAccess(record.Inherited)
	record.Secrets = p.desiredSecrets(&record)
	spec := p.object.Spec
	spec.APIServer, spec.AdminAccess = record.Access.APIServer, record.Access.AdminAccess
	record = p.shape(record, spec)
	p.governed(&record)
	return &record
}

// shape fills in what follows from a spec alone, and from the operator's settings.
func (c *Controller) shape(record state.Cluster, spec v1alpha1.ClusterSpec) state.Cluster {
	record.Power, record.RestartedAt, record.IdleTimeout = spec.Power, spec.RestartedAt, 0
	if spec.IdleTimeout != nil {
		record.IdleTimeout = spec.IdleTimeout.Duration
	}
	record.Capacity, record.CertificateLifetime = c.config.Capacity, c.config.Names.CertificateLifetime
	if record.Network == (state.Network{}) {
		record.Network = state.Network{PodCIDR: spec.Networking.PodCIDR, ServiceCIDR: spec.Networking.ServiceCIDR, DNSDomain: spec.Networking.DNSDomain}
	}

	asked, caps := spec.APIServer.Audit, c.config.AuditCaps
	record.Audit = v1alpha1.AuditRetention{
		MaxSizeMB:  min(cmp.Or(asked.MaxSizeMB, defaultRetention.MaxSizeMB), caps.MaxSizeMB),
		MaxAgeDays: min(cmp.Or(asked.MaxAgeDays, defaultRetention.MaxAgeDays), caps.MaxAgeDays),
		MaxBackups: min(cmp.Or(asked.MaxBackups, defaultRetention.MaxBackups), caps.MaxBackups),
	}
	record.APIServer = *spec.APIServer.DeepCopy()
	record.APIServer.Audit = v1alpha1.Audit{Level: cmp.Or(asked.Level, v1alpha1.AuditMetadata)}

	record.Controllers = state.Controllers{Manager: *spec.ControllerManager.DeepCopy(), Scheduler: spec.Scheduler}
	record.EgressAllow, record.Limits, record.AdminAccess = c.config.EgressAllow, c.config.Limits, ranges(spec.AdminAccess)
	return record
}

func ranges(texts []string) (all []netip.Prefix) {
	for _, text := range texts {
		// The schema lets only ranges through. One that cannot be read would hold no address.
		prefix, _ := netip.ParsePrefix(text)
		all = append(all, prefix.Masked())
	}
	return all
}
