package v1alpha1

import (
	"cmp"
	"maps"
	"slices"
)

// Access holds the ClusterSpec fields that control who can reach a cluster and what the cluster can reach. That
// includes all of spec.apiServer. A clone inherits these fields from its source.
type Access struct {
	// secrets is the source's spec.secrets.
	// +optional
	Secrets Secrets `json:"secrets,omitzero"`

	// adminAccess is the source's spec.adminAccess.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=49
	AdminAccess []string `json:"adminAccess,omitempty"`

	// nodeAccess is the source's spec.nodeAccess.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=49
	NodeAccess []string `json:"nodeAccess,omitempty"`

	// apiServer is the source's spec.apiServer.
	// +optional
	APIServer APIServer `json:"apiServer,omitzero"`
}

// EffectiveAccess returns the access that applies to a cluster. Fields that the spec leaves unset come from inherited,
// which may be nil.
func (s *ClusterSpec) EffectiveAccess(inherited *Access) *Access {
	own := (&Access{
		Secrets:     s.Secrets,
		AdminAccess: s.AdminAccess,
		NodeAccess:  s.NodeAccess,
		APIServer:   s.APIServer,
	}).DeepCopy()
	if inherited == nil || !s.InheritsAccess() {
		return own
	}
	from := inherited.DeepCopy()
	if len(own.Secrets.Paths) > 0 && !slices.Equal(own.Secrets.Paths, from.Secrets.Paths) {
		from.Secrets.Access = "" // nobody has allowed writes to these paths
	}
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

// InheritsAccess returns spec.inheritAccess, or its default.
func (s *ClusterSpec) InheritsAccess() bool { return s.InheritAccess == nil || *s.InheritAccess }

func (a APIServer) inherit(from APIServer) APIServer {
	// The apiserver rejects a plugin that is in both lists, so the clone's own list wins.
	enable := without(from.EnableAdmissionPlugins, a.DisableAdmissionPlugins)
	disable := without(from.DisableAdmissionPlugins, a.EnableAdmissionPlugins)
	return APIServer{
		OIDC:                    cmp.Or(a.OIDC, from.OIDC),
		ServiceAccountIssuer:    cmp.Or(a.ServiceAccountIssuer, from.ServiceAccountIssuer),
		PublishIssuer:           cmp.Or(a.PublishIssuer, from.PublishIssuer),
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

// listOr returns own if the spec sets it, even to an empty list. Otherwise it returns inherited.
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
