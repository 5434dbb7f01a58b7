package policies

import (
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/apis/v1alpha1"
)

// sharedSteps is the number of steps in which a report shows the other workspaces' usage of a shared limit. If it were
// exact, each new cluster would change the WorkspaceQuota of every workspace under a Policy.
const sharedSteps = 20

// Report returns a workspace's limits as its WorkspaceQuota shows them, with the usage from the last count. It leaves
// the usage of the Vault and of the datastores for the caller to fill in. ok is false before the first count.
func (c *Controller) Report(workspace logicalcluster.Name) (report v1alpha1.WorkspaceQuotaStatus, ok bool) {
	counted := c.lastCount.Load()
	if counted == nil {
		return report, false
	}
	limits := c.Limits(workspace)
	for r := range resourceCount {
		for _, limit := range limits.forResource(r) {
			report.Limits = append(report.Limits, c.reportUsage(*counted, r, workspace, limit))
		}
	}

	vaultMB, vaultSecrets := limits.Vault()
	memoryMB, datastoreMB := limits.Cluster()
	for _, limit := range []Limit{vaultMB, vaultSecrets, datastoreMB, memoryMB} {
		report.Limits = append(report.Limits,
			v1alpha1.QuotaLimit{LimitSource: limit.status(limit.Name), Max: limit.Max})
	}

	for _, name := range []v1alpha1.LimitName{
		v1alpha1.LimitTTL, v1alpha1.LimitCredentialLifetime, v1alpha1.LimitChannels, v1alpha1.LimitNodeClasses,
		v1alpha1.LimitTemplates,
	} {
		for _, s := range limits.restrictions(name) {
			allowed := strings.Join(listIn(&s.policy.Spec, name), ",")
			if allowed == "" {
				allowed = durationIn(&s.policy.Spec, name).String()
			}
			report.Restrictions = append(report.Restrictions,
				v1alpha1.QuotaRestriction{LimitSource: s.status(name), Allowed: allowed})
		}
	}
	return report, true
}

func (c *Controller) reportUsage(t tally, r Resource, workspace logicalcluster.Name, limit Limit) v1alpha1.QuotaLimit {
	shown := v1alpha1.QuotaLimit{LimitSource: limit.status(limit.Name), Max: limit.Max, SharedBy: limit.tree}
	if r == Awake && limit.IsDefault() && c.hosts.MultiHost() {
		return shown // the limit is for each host, and the usage is that of all
	}
	own := t.byWorkspace[workspace].total(r)
	others := max(0, c.used(t, r, workspace, limit)-own)
	var spares int64
	if r == Clusters {
		shown.UsedBySpares = t.byWorkspace[workspace].spares()
		spares = max(shown.UsedBySpares, t.byTree[limit.tree].spares())
	}
	shown.State = v1alpha1.NearLimitReason(own+others-spares, limit.Max)
	if own+others < limit.Max {
		others -= others % max(1, limit.Max/sharedSteps)
	}
	shown.Used, shown.UsedByOthers = &own, others
	return shown
}
