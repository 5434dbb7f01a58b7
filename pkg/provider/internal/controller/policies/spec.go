package policies

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
)

// numberIn returns a Policy's value for a limit that is a number, or nil if the Policy does not set it.
func numberIn(spec *v1alpha1.PolicySpec, name v1alpha1.LimitName) *int64 {
	switch name {
	case v1alpha1.LimitClusters:
		return spec.MaxClusters
	case v1alpha1.LimitAwakeClusters:
		return spec.MaxAwakeClusters
	case v1alpha1.LimitNodes:
		return spec.MaxNodes
	case v1alpha1.LimitSnapshots:
		return spec.MaxSnapshots
	case v1alpha1.LimitCredentials:
		return spec.MaxCredentials
	case v1alpha1.LimitDiskMB:
		return spec.MaxDiskMB
	case v1alpha1.LimitVaultMB:
		return spec.MaxVaultMB
	case v1alpha1.LimitVaultSecrets:
		return spec.MaxVaultSecrets
	case v1alpha1.LimitMemoryMB:
		return spec.MaxMemoryMB
	}
	if name == v1alpha1.LimitDatastoreMB && spec.MaxDatastoreMB != 0 {
		return new(int64(spec.MaxDatastoreMB))
	}
	return nil
}

// durationIn returns zero unless the limit is a duration, and the Policy sets it.
func durationIn(spec *v1alpha1.PolicySpec, name v1alpha1.LimitName) time.Duration {
	unset := &metav1.Duration{}
	switch name {
	case v1alpha1.LimitTTL:
		return cmp.Or(spec.MaxTTL, unset).Duration
	case v1alpha1.LimitCredentialLifetime:
		return cmp.Or(spec.MaxCredentialLifetime, unset).Duration
	}
	return 0
}

// listIn returns nil unless the limit is a list, and the Policy sets it.
func listIn(spec *v1alpha1.PolicySpec, name v1alpha1.LimitName) []string {
	switch name {
	case v1alpha1.LimitChannels:
		return spec.Channels
	case v1alpha1.LimitNodeClasses:
		return spec.NodeClasses
	case v1alpha1.LimitTemplates:
		return spec.Templates
	}
	return nil
}
