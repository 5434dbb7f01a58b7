package catalogs

import (
	"cmp"
	"slices"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/apis/v1alpha1"
)

// addTemplates adds the operator's templates that a workspace may use. Until those are known, it keeps the ones in
// cached, which may be nil, so that a provider's start does not rewrite every Catalog twice.
func (c *Controller) addTemplates(status *v1alpha1.CatalogStatus, in logicalcluster.Name, cached *v1alpha1.Catalog) {
	requirement := c.policies.Limits(in).TemplateRequirement()
	status.TemplateRequired = requirement.Exists()
	select {
	case <-c.templates.Synced():
	default:
		status.Templates = cmp.Or(cached, &v1alpha1.Catalog{}).Status.Templates
		return
	}
	for _, template := range c.templates.List() {
		if requirement.Check(template.Name) == nil {
			status.Templates = append(status.Templates, template.Summary())
		}
	}
	slices.SortFunc(status.Templates, func(a, b v1alpha1.CatalogTemplate) int { return cmp.Compare(a.Name, b.Name) })
}
