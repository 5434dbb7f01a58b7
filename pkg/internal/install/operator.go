package install

import (
	"context"
	"fmt"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

// operatorKinds are served in the provider's workspace, and not exported.
var operatorKinds = []string{kube.Hosts.Resource.Resource, kube.Placements.Resource.Resource, kube.Policies.Resource.Resource}

var definitions = kube.Kind[apiextensionsv1.CustomResourceDefinition]{
	Resource: apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions"), Name: "CustomResourceDefinition",
}

func defineOperatorKinds(ctx context.Context, client dynamic.Interface) error {
	for _, plural := range operatorKinds {
		crd, err := manifest[apiextensionsv1.CustomResourceDefinition]("crds/" + v1alpha1.GroupName + "_" + plural + ".yaml")
		if err != nil {
			return err
		}
		if err := Apply(ctx, definitions.On(client), crd); err != nil {
			return err
		}
	}
	return nil
}

// awaitOperatorKinds is a step of its own, because kcp takes five seconds to serve a new kind.
func awaitOperatorKinds(ctx context.Context, client dynamic.Interface) error {
	for _, plural := range operatorKinds {
		name := plural + "." + v1alpha1.GroupName
		if _, err := definitions.On(client).Until(ctx, name, func(now *apiextensionsv1.CustomResourceDefinition) (bool, error) {
			return now != nil && apihelpers.IsCRDConditionTrue(now, apiextensionsv1.Established), nil
		}); err != nil {
			return fmt.Errorf("wait for kcp to serve %s: %w", name, err)
		}
	}
	return nil
}
