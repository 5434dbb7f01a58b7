package policies

import (
	"context"
	"slices"
	"strings"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// TemplateRequirement holds the Policies that list templates for a workspace. The zero value requires nothing.
type TemplateRequirement struct{ sources []source }

// TemplateRequirement returns what the workspace's Policies require, as far as its path is known.
func (l Limits) TemplateRequirement() TemplateRequirement {
	return TemplateRequirement{l.restrictions(v1alpha1.LimitTemplates)}
}

// TemplateRequirement returns what the Policies require of a Cluster. If any Policy lists templates, it waits until the
// workspace's path is verified, so that a tenant cannot escape by hiding that.
func (c *Controller) TemplateRequirement(ctx context.Context, key kcpwatch.Key) (TemplateRequirement, error) {
	if !slices.ContainsFunc(c.policies.List(), func(p *v1alpha1.Policy) bool { return len(p.Spec.Templates) > 0 }) {
		return TemplateRequirement{}, nil
	}
	if err := c.paths.awaitVerification(ctx, key.LogicalCluster); err != nil {
		time.AfterFunc(verifyRetryDelay, func() { c.kcp.Enqueue(key) })
		return TemplateRequirement{}, Refusal("%v", err)
	}
	return c.Limits(key.LogicalCluster).TemplateRequirement(), nil
}

// Exists reports whether a template is required.
func (r TemplateRequirement) Exists() bool { return len(r.sources) > 0 }

// Check returns an error with the reason TemplateRequired, unless each Policy lists the template. An empty name stands
// for no template.
func (r TemplateRequirement) Check(name string) error {
	for _, s := range r.sources {
		if listed := s.policy.Spec.Templates; !slices.Contains(listed, name) {
			return reconcile.Stalled(v1alpha1.ReasonTemplateRequired,
				"%s: name one with --template, or in spec.template",
				s.describe(v1alpha1.LimitTemplates, "only clusters of the templates "+strings.Join(listed, ", ")))
		}
	}
	return nil
}
