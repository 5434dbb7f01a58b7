package userclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// TemplateError means that a wait has ended because a Cluster cannot get its template.
type TemplateError struct {
	// Cluster is the Cluster as it was last seen.
	Cluster *v1alpha1.Cluster
	Message string
}

func (e *TemplateError) Error() string { return e.Message }

// templateFailure returns a *TemplateError if one of a Cluster's conditions says that its template has failed.
func templateFailure(cluster *v1alpha1.Cluster, condition *metav1.Condition) error {
	if !hasReason(condition,
		v1alpha1.ReasonTemplateNotFound, v1alpha1.ReasonTemplateRequired, v1alpha1.ReasonInvalidParameter,
		v1alpha1.ReasonInvalidTemplate, v1alpha1.ReasonInstallFailed) {
		return nil
	}
	return &TemplateError{cluster, condition.Message}
}

// WaitForTemplate waits until a cluster has its template's content, if it has a template. It prints each step to out.
func (c ClusterClient) WaitForTemplate(
	ctx context.Context, cluster *v1alpha1.Cluster, out io.Writer,
) (*v1alpha1.Cluster, error) {
	if cluster.Spec.Template == nil {
		return cluster, nil
	}
	progress := c.workspace.newProgress(out)
	latest, err := c.waitFor(ctx, cluster, func(latest *v1alpha1.Cluster) (bool, error) {
		condition := currentCondition(latest, v1alpha1.ConditionTemplateReady)
		if err := templateFailure(latest, condition); err != nil || condition == nil {
			return false, err
		}
		if condition.Reason == v1alpha1.ReasonHostError {
			return false, errors.New(condition.Message)
		}
		progress.report("Template: ", condition.Message)
		return isTrue(condition), nil
	})
	if err != nil {
		return nil, fmt.Errorf("cluster %s does not have its template's content: %w",
			cluster.Name, progress.explainTimeout(err))
	}
	return latest, nil
}

// PurgeFailed purges a new Cluster whose template has failed, and waits until its name is free for another attempt.
func (c ClusterClient) PurgeFailed(ctx context.Context, failure *TemplateError) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), deletionTimeout)
	defer cancel()
	if err := c.Purge(ctx, failure.Cluster); err != nil {
		return err
	}
	return c.WaitForDeletion(ctx, failure.Cluster)
}

// OwnTemplates returns the workspace's own templates that a Cluster can name, given its Catalog. It returns none to a
// user who may not list them.
func (c CatalogClient) OwnTemplates(
	ctx context.Context, catalog v1alpha1.CatalogStatus,
) (usable []v1alpha1.CatalogTemplate, _ error) {
	if catalog.TemplateRequired {
		return nil, nil
	}
	all, err := kube.ClusterTemplates.On(c.workspace.Dynamic).List(ctx, metav1.ListOptions{})
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return nil, nil
	}
	for _, own := range all {
		hasSameName := func(offered v1alpha1.CatalogTemplate) bool { return offered.Name == own.Name }
		if !slices.ContainsFunc(catalog.Templates, hasSameName) {
			usable = append(usable, own.Summary())
		}
	}
	return usable, err
}
