package install

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/config"
	"slipway.dev/slipway/pkg/internal/kube"
)

// operatorResources are served by CRDs in the provider's workspace.
var operatorResources = []string{
	kube.Hosts.Resource.Resource, kube.Placements.Resource.Resource, kube.Policies.Resource.Resource,
	kube.ClusterTemplates.Resource.Resource,
}

type crd = apiextensionsv1.CustomResourceDefinition

var crds = kube.Kind[crd]{
	Resource: apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions"),
	Name:     "CustomResourceDefinition",
}

func isOperatorCRD(c *crd) bool {
	return c.Spec.Group == v1alpha1.GroupName && slices.Contains(operatorResources, c.Spec.Names.Plural)
}

// isExported reports whether tenants' workspaces get a kind. Only ClusterTemplates are both theirs and the operator's.
func isExported(c *crd) bool {
	return !isOperatorCRD(c) || c.Spec.Names.Kind == kube.ClusterTemplates.Name
}

func (i installer) applyCRDs(ctx context.Context) error {
	for _, resource := range operatorResources {
		file := "crds/" + v1alpha1.GroupName + "_" + resource + ".yaml"
		if err := apply(ctx, crds.On(i.client), config.Manifest[crd](file)); err != nil {
			return err
		}
	}
	return nil
}

// waitForCRDs waits until the CRDs are Established. Run does its other steps first, because kcp takes five seconds to
// serve a new kind.
func (i installer) waitForCRDs(ctx context.Context) error {
	for _, resource := range operatorResources {
		name := resource + "." + v1alpha1.GroupName
		_, err := crds.On(i.client).WaitFor(ctx, name, func(c *crd) (bool, error) {
			return c != nil && apihelpers.IsCRDConditionTrue(c, apiextensionsv1.Established), nil
		})
		if err != nil {
			return fmt.Errorf("wait for kcp to serve %s: %w", name, err)
		}
	}
	return nil
}
