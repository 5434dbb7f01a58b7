package eso

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// CRD is one of the kinds of a release.
type CRD struct {
	Resource schema.GroupVersionResource `json:"resource"`
	Spec     json.RawMessage             `json:"spec"`
}

// Name returns the name of the CustomResourceDefinition.
func (c CRD) Name() string { return c.Resource.GroupResource().String() }

// explained are the kinds that users write by hand, for which "kubectl explain" is worth its cost.
var explained = []string{"externalsecrets", "pushsecrets"}

// Slim reads upstream's bundle of CRDs, and returns every kind with only its stored version and, but
// for a few, no descriptions. Whole, they would nearly double the memory of an idle k3s.
func Slim(path string) ([]byte, error) {
	bundle, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer bundle.Close()
	crds, err := slim(bundle)
	if err != nil {
		return nil, fmt.Errorf("%s is not the CRD bundle of External Secrets: %w", path, err)
	}
	return crds, nil
}

func slim(bundle io.Reader) ([]byte, error) {
	var crds []CRD
	for documents := utilyaml.NewYAMLToJSONDecoder(bufio.NewReader(bundle)); ; {
		var crd apiextensionsv1.CustomResourceDefinition
		if err := documents.Decode(&crd); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if crd.Name == "" {
			continue
		}
		spec := crd.Spec
		spec.Conversion = nil
		spec.Versions = slices.DeleteFunc(spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return !v.Storage })
		if len(spec.Versions) != 1 || spec.Versions[0].Schema == nil || !strings.HasSuffix(spec.Group, group) {
			return nil, fmt.Errorf("it holds %s", crd.Name)
		}
		if !slices.Contains(explained, spec.Names.Plural) {
			dropDescriptions(spec.Versions[0].Schema.OpenAPIV3Schema)
		}
		raw, err := json.Marshal(spec)
		if err != nil {
			return nil, err
		}
		crds = append(crds, CRD{schema.GroupVersionResource{Group: spec.Group, Version: spec.Versions[0].Name, Resource: spec.Names.Plural}, raw})
	}
	if !slices.ContainsFunc(crds, func(c CRD) bool { return c.Resource == ClusterStores }) {
		return nil, fmt.Errorf("it has no %s in %s", ClusterStores.Resource, ClusterStores.GroupVersion())
	}
	return json.Marshal(crds)
}

func dropDescriptions(s *apiextensionsv1.JSONSchemaProps) {
	if s == nil {
		return
	}
	s.Description = ""
	for name, property := range s.Properties {
		dropDescriptions(&property)
		s.Properties[name] = property
	}
	if s.Items != nil {
		dropDescriptions(s.Items.Schema)
	}
	if s.AdditionalProperties != nil {
		dropDescriptions(s.AdditionalProperties.Schema)
	}
}

// ReadCRDs reads a file of what Slim returned.
func ReadCRDs(path string) (crds []CRD, err error) {
	raw, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(raw, &crds)
	}
	return crds, err
}
