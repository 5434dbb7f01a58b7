// Package clusterschema applies the schema of a Cluster to a spec that has not come from kcp.
//
// A dry run in kcp would not do: the workspace's own admission could refuse or change it.
package clusterschema

import (
	"context"
	"fmt"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/config"
)

// specSchema is the schema of a Cluster's spec, in the forms that the apiserver's libraries take.
type specSchema struct {
	structural *schema.Structural
	openAPI    validation.SchemaValidator
	rules      *cel.Validator
}

var load = sync.OnceValues(func() (*specSchema, error) {
	crd := config.Manifest[apiextensionsv1.CustomResourceDefinition]("crds/" + v1alpha1.GroupName + "_clusters.yaml")
	var (
		versioned = crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"]
		props     apiextensions.JSONSchemaProps
		s         specSchema
	)
	err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(&versioned, &props, nil)
	if err != nil {
		return nil, err
	}
	if s.structural, err = schema.NewStructural(&props); err != nil {
		return nil, err
	}
	s.rules = cel.NewValidator(s.structural, false, celconfig.PerCallLimit)
	s.openAPI, _, err = validation.NewSchemaValidator(&props)
	return &s, err
})

// Complete fills in a spec's defaults. It fails if kcp would refuse a new Cluster with that spec.
func Complete(ctx context.Context, spec *v1alpha1.ClusterSpec) error {
	s, err := load()
	if err != nil {
		return fmt.Errorf("read the schema of a Cluster: %w", err)
	}
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(spec)
	if err != nil {
		return err
	}
	defaulting.Default(object, s.structural)

	// Each step relies on the bounds that the one before has checked.
	path := field.NewPath("spec")
	faults := validation.ValidateCustomResource(path, object, s.openAPI)
	if len(faults) == 0 {
		faults = listtype.ValidateListSetsAndMaps(path, s.structural, object)
	}
	if len(faults) == 0 {
		faults, _ = s.rules.Validate(ctx, path, s.structural, object, nil, celconfig.RuntimeCELCostBudget)
	}
	if len(faults) > 0 {
		return faults[0]
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(object, spec)
}
