// Package templates gives a cluster what its Cluster's spec.template asks for.
//
// A template is read from kcp and rendered when the cluster is created, and when spec.template changes. The result goes
// into the record, from which the keeper installs the content. The template's settings are written into the Cluster's
// spec, so that users and all other controllers see the settings that are in effect.
package templates

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/templates/render"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// Prepare sets s.NewTemplate for a cluster that is about to be created. It fails until the Cluster's spec has the
// template's settings.
func Prepare(ctx context.Context, s *scope.Scope) error {
	s.RemoveCondition(v1alpha1.ConditionTemplateReady)
	rendered, err := resolve(ctx, s)
	if err == nil && rendered != nil {
		err = writeFirstSettings(ctx, s, rendered)
		s.NewTemplate = &rendered.Template
	}
	if s.Cluster.Spec.Template != nil || err != nil {
		s.SetCondition(v1alpha1.ConditionTemplateReady, cmp.Or(reconcile.StateOf(err), waitingForCluster))
	}
	return err
}

// Reconcile updates the template of a cluster that exists, if its Cluster asks for that, and restores the settings that
// the template fixes. If an update is refused, the cluster keeps its template, and s.TemplateErr says why.
func Reconcile(ctx context.Context, s *scope.Scope) error {
	if s.Record == nil {
		return nil
	}
	var current *v1alpha1.TemplateReference
	if s.Record.Template != nil {
		current = &s.Record.Template.Request
	}
	var err error
	switch {
	case !equality.Semantic.DeepEqual(current, s.Cluster.Spec.Template):
		s.TemplateErr = update(ctx, s)
		err = s.TemplateErr
	case hasFailed(s):
		// The template may have been fixed. If this update is refused, the install's error stays on display.
		err = update(ctx, s)
	}
	if err != nil && reconcile.StateOf(err).Reason == "" {
		return err
	}
	s.AddError(err)
	return restoreSettings(ctx, s)
}

// update replaces the record's template with the one that the Cluster asks for, as that is now.
func update(ctx context.Context, s *scope.Scope) error {
	rendered, err := resolve(ctx, s)
	if err != nil {
		return err
	}
	next := *s.Record
	next.Template = nil
	if rendered != nil {
		next.Template = &rendered.Template
		if err := writeUpdatedSettings(ctx, s, next.Template); err != nil {
			return err
		}
	}
	return s.HostError("save the cluster's state", s.SaveLocal(ctx, &next))
}

// hasFailed reports whether the keeper could not install the record's content.
func hasFailed(s *scope.Scope) bool {
	keeper := s.Host.Keepers.Status(s.Record.ID)
	return keeper != nil && keeper.Content.Reason == v1alpha1.ReasonInstallFailed &&
		keeper.Content.Digest == s.Record.Template.ContentDigest()
}

// resolve renders the template that the Cluster names. It returns nil if the Cluster names none, and no Policy requires
// one.
func resolve(ctx context.Context, s *scope.Scope) (*render.Result, error) {
	request := s.Cluster.Spec.Template
	requirement, err := s.Host.Policies.TemplateRequirement(ctx, s.Key)
	if err != nil {
		return nil, err
	}
	if request == nil {
		return nil, requirement.Check("")
	}
	if err := requirement.Check(request.Name); err != nil {
		return nil, err
	}
	template, err := find(ctx, s, request.Name, requirement.Exists())
	if err != nil {
		return nil, err
	}
	rendered, err := render.Template(template.Spec, *request)
	if cause := reconcile.StateOf(err); cause.Reason != "" {
		return nil, reconcile.Stalled(cause.Reason, "template %s: %s", request.Name, cause.Message)
	}
	return rendered, err
}

// find reads a template from kcp, because a cache may lack one that was applied together with its Cluster. The
// operator's comes first, so that no tenant can put another in its place.
func find(ctx context.Context, s *scope.Scope, name string, onlyOperators bool) (*v1alpha1.ClusterTemplate, error) {
	template, err := kube.ClusterTemplates.On(s.Host.KCP.ExportClient()).Get(ctx, name)
	if kube.IsObjectNotFound(err, name) {
		if onlyOperators {
			return nil, reconcile.Stalled(v1alpha1.ReasonTemplateNotFound,
				"a Policy requires the operator's template %s, which does not exist: ask the operator", name)
		}
		template, err = kube.ClusterTemplates.On(s.Workspace.Client).Get(ctx, name)
	}
	if kube.IsObjectNotFound(err, name) {
		return nil, reconcile.Stalled(v1alpha1.ReasonTemplateNotFound,
			"there is no template %s: see kubectl slipway catalog", name)
	}
	if err != nil {
		return nil, reconcile.Failed(fmt.Errorf("read the ClusterTemplate %s: %w", name, err), v1alpha1.ReasonHostError,
			"the host could not read the template %s: ask its operator to read the provider's log", name)
	}
	return template, nil
}

// HelmFor returns the path of Helm for a record, if that needs one and the host has it.
func HelmFor(s *scope.Scope, template *state.Template) string {
	if !template.HasContent() {
		return ""
	}
	return s.Host.Helm().Path
}
