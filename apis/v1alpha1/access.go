package v1alpha1

import (
	"cmp"
	"maps"
	"slices"
)

// Access holds the fields of a ClusterSpec that say who reaches a cluster, and what it reaches. A clone inherits
// them from its source.
type Access struct {
	// secrets is as in a Cluster's spec.
	// +optional
	Secrets Secrets `json:"secrets,omitzero"`

	// adminAccess is as in a Cluster's spec.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=49
	AdminAccess []string `json:"adminAccess,omitempty"`

	// nodeAccess is as in a Cluster's spec.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=49
	NodeAccess []string `json:"nodeAccess,omitempty"`

	// apiServer is as in a Cluster's spec.
	// +optional
	APIServer APIServer `json:"apiServer,omitzero"`
}

// EffectiveAccess returns what applies to a cluster: each field that the spec sets, and the rest from inherited, which
// may be nil.
func (s *ClusterSpec) EffectiveAccess(inherited *Access) *Access {
	own := (&Access{Secrets: s.Secrets, AdminAccess: s.AdminAccess, NodeAccess: s.NodeAccess, APIServer: s.APIServer}).DeepCopy()
	if inherited == nil || !s.InheritsAccess() {
		return own
	}
	from := inherited.DeepCopy()
	return &Access{
		Secrets: Secrets{
			Enabled: cmp.Or(own.Secrets.Enabled, from.Secrets.Enabled),
			Access:  cmp.Or(own.Secrets.Access, from.Secrets.Access),
			Paths:   listOr(own.Secrets.Paths, from.Secrets.Paths),
		},
		AdminAccess: listOr(own.AdminAccess, from.AdminAccess),
		NodeAccess:  listOr(own.NodeAccess, from.NodeAccess),
		APIServer:   own.APIServer.inherit(from.APIServer),
	}
}

// InheritsAccess returns spec.inheritAccess with its default filled in.
func (s *ClusterSpec) InheritsAccess() bool { return s.InheritAccess == nil || *s.InheritAccess }

func (a APIServer) inherit(from APIServer) APIServer {
	// The apiserver refuses a plugin that is in both lists, so the clone's own list wins.
	enable := without(from.EnableAdmissionPlugins, a.DisableAdmissionPlugins)
	disable := without(from.DisableAdmissionPlugins, a.EnableAdmissionPlugins)
	return APIServer{
		OIDC:                    cmp.Or(a.OIDC, from.OIDC),
		ServiceAccountIssuer:    cmp.Or(a.ServiceAccountIssuer, from.ServiceAccountIssuer),
		APIAudiences:            listOr(a.APIAudiences, from.APIAudiences),
		FeatureGates:            overlay(from.FeatureGates, a.FeatureGates),
		RuntimeConfig:           overlay(from.RuntimeConfig, a.RuntimeConfig),
		EnableAdmissionPlugins:  listOr(a.EnableAdmissionPlugins, enable),
		DisableAdmissionPlugins: listOr(a.DisableAdmissionPlugins, disable),
		Audit: Audit{
			Level: cmp.Or(a.Audit.Level, from.Audit.Level),
			AuditRetention: AuditRetention{
				MaxSizeMB:  cmp.Or(a.Audit.MaxSizeMB, from.Audit.MaxSizeMB),
				MaxAgeDays: cmp.Or(a.Audit.MaxAgeDays, from.Audit.MaxAgeDays),
				MaxBackups: cmp.Or(a.Audit.MaxBackups, from.Audit.MaxBackups),
			},
		},
	}
}

// listOr returns own if the spec has it, even as an empty list.
func listOr(own, inherited []string) []string {
	if own != nil {
		return own
	}
	return inherited
}

func without(list, unwanted []string) []string {
	return slices.DeleteFunc(list, func(item string) bool { return slices.Contains(unwanted, item) })
}

func overlay(base, top map[string]bool) map[string]bool {
	if base == nil {
		return top
	}
	maps.Copy(base, top)
	return base
}
