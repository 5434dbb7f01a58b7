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

// CRD is a CustomResourceDefinition of an ESO release.
type CRD struct {
	Resource schema.GroupVersionResource `json:"resource"`
	Spec     json.RawMessage             `json:"spec"`
}

// Name returns the name of the CustomResourceDefinition.
func (c CRD) Name() string { return c.Resource.GroupResource().String() }

// describedResources keep their descriptions, because users write them by hand and need "kubectl explain".
var describedResources = []string{"externalsecrets", "pushsecrets"}

// TrimCRDs reads ESO's bundle of CRDs, and returns them as JSON for ReadCRDs. It keeps only each kind's storage
// version, and drops most descriptions. The complete CRDs would nearly double the memory of an idle k3s.
func TrimCRDs(path string) ([]byte, error) {
	bundle, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer bundle.Close()
	crds, err := trimBundle(bundle)
	if err != nil {
		return nil, fmt.Errorf("%s is not the CRD bundle of External Secrets: %w", path, err)
	}
	return crds, nil
}

func trimBundle(bundle io.Reader) ([]byte, error) {
	var crds []CRD
	documents := utilyaml.NewYAMLToJSONDecoder(bufio.NewReader(bundle))
	for {
		var crd apiextensionsv1.CustomResourceDefinition
		err := documents.Decode(&crd)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		if crd.Name == "" { // an empty document
			continue
		}

		spec := crd.Spec
		spec.Conversion = nil
		spec.Versions = slices.DeleteFunc(spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool {
			return !v.Storage
		})
		if len(spec.Versions) != 1 || spec.Versions[0].Schema == nil || !strings.HasSuffix(spec.Group, group) {
			return nil, fmt.Errorf("it holds %s", crd.Name)
		}
		if !slices.Contains(describedResources, spec.Names.Plural) {
			dropDescriptions(spec.Versions[0].Schema.OpenAPIV3Schema)
		}
		raw, err := json.Marshal(spec)
		if err != nil {
			return nil, err
		}
		version := schema.GroupVersion{Group: spec.Group, Version: spec.Versions[0].Name}
		crds = append(crds, CRD{version.WithResource(spec.Names.Plural), raw})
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

// ReadCRDs reads a file that holds what TrimCRDs returned.
func ReadCRDs(path string) (crds []CRD, err error) {
	raw, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(raw, &crds)
	}
	return crds, err
}
