package templates

import (
	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/keepers"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

var waitingForCluster = conditions.New(v1alpha1.ReasonWaitingForCluster, "the cluster is not Ready")

// SetCondition sets TemplateReady for a cluster that exists, or removes it if the cluster has no template.
func SetCondition(s *scope.Scope, keeper keeperlink.Status) {
	switch {
	case s.TemplateErr != nil:
		refusal := reconcile.StateOf(s.TemplateErr)
		refusal.Message += "; the cluster keeps its current settings and content"
		s.SetCondition(v1alpha1.ConditionTemplateReady, refusal)
	case s.Record.Template == nil:
		s.RemoveCondition(v1alpha1.ConditionTemplateReady)
	default:
		s.SetCondition(v1alpha1.ConditionTemplateReady, contentCondition(s, keeper))
	}
}

func contentCondition(s *scope.Scope, keeper keeperlink.Status) conditions.State {
	if !s.Record.Template.HasContent() {
		return conditions.New(v1alpha1.ReasonApplied, "the template has no content to install")
	}
	var reported conditions.State
	if keeper.Content.Digest == s.Record.Template.ContentDigest() {
		reported = conditions.State{Reason: keeper.Content.Reason, Message: keeper.Content.Message}
	}
	switch helm := s.Host.Helm(); {
	case reported.Reason != "" && reported.Reason != v1alpha1.ReasonInstallingContent:
		return reported
	case keepers.IsStopped(keeper):
		return conditions.New(v1alpha1.ReasonAtNextWake, "the content is installed when the cluster next starts")
	case keeper.State != keeperlink.Ready:
		return waitingForCluster
	case !keeper.InstallsContent:
		return conditions.New(v1alpha1.ReasonAtNextWake, "the cluster's keeper is from an earlier release: "+
			"run kubectl slipway sleep and wake, or ask the operator for slipway replace-keepers")
	case helm.Path == "":
		return helm.Missing
	case reported.Reason == "":
		return conditions.New(v1alpha1.ReasonInstallingContent, "checking what is installed")
	}
	return reported
}
