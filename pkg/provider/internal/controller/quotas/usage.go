package quotas

import (
	"k8s.io/apimachinery/pkg/api/meta"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
)

// addVaultUsage fills in the usage of the Vault's limits. The state follows the exact size, and not the rounded one.
func addVaultUsage(limits []v1alpha1.QuotaLimit, usage vault.Usage) {
	for i := range limits {
		switch limit := &limits[i]; limit.Name {
		case v1alpha1.LimitVaultMB:
			limit.Used = new(policies.Megabytes(usage.Bytes))
			limit.State = v1alpha1.NearLimitReason(usage.Bytes, limit.Max*1e6)
		case v1alpha1.LimitVaultSecrets:
			limit.Used, limit.State = &usage.Secrets, v1alpha1.NearLimitReason(usage.Secrets, limit.Max)
		}
	}
}

// keepVaultUsage copies the Vault's usage from the limits that are shown. It is for when the usage is not known, as
// after a restart or while the vault server is down.
func keepVaultUsage(limits, shown []v1alpha1.QuotaLimit) {
	for i, limit := range limits {
		if limit.Name == v1alpha1.LimitVaultMB || limit.Name == v1alpha1.LimitVaultSecrets {
			before := findSame(shown, limit)
			limits[i].Used, limits[i].State = before.Used, before.State
		}
	}
}

// addDatastoreUsage fills in the usage of maxDatastoreMB, which is that of the largest cluster.
func addDatastoreUsage(limits []v1alpha1.QuotaLimit, clusters []*v1alpha1.Cluster) {
	used, state := int64(0), v1alpha1.ReasonBelowLimits
	for _, cluster := range clusters {
		used = max(used, cluster.Status.Usage.DatastoreMB)
		near := meta.FindStatusCondition(cluster.Status.Conditions, v1alpha1.ConditionNearLimit)
		if near != nil && isWorse(near.Reason, state) {
			state = near.Reason
		}
	}
	for i := range limits {
		if limits[i].Name == v1alpha1.LimitDatastoreMB {
			limits[i].Used, limits[i].State = &used, state
		}
	}
}
