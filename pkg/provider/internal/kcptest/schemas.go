package kcptest

import (
	"io/fs"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/config"
)

// crd is as much of a CustomResourceDefinition as the server needs. A nil one stands for a kind that is not Slipway's.
type crd struct {
	Spec struct {
		Names    struct{ Plural string }
		Versions [1]struct {
			Subresources struct{ Status *struct{} }
			Schema       struct{ OpenAPIV3Schema *property }
		}
	}
}

type property struct {
	Default    any
	Properties map[string]*property
}

// schemas returns Slipway's kinds by their resources.
var schemas = sync.OnceValue(func() map[string]*crd {
	all := map[string]*crd{}
	paths, _ := fs.Glob(config.FS, "crds/*.yaml")
	for _, path := range paths {
		content, _ := config.FS.ReadFile(path)
		one := &crd{}
		if err := yaml.Unmarshal(content, one); err != nil {
			panic(err)
		}
		all[one.Spec.Names.Plural] = one
	}
	return all
})

func (c *crd) hasStatusSubresource() bool {
	return c != nil && c.Spec.Versions[0].Subresources.Status != nil
}

func (c *crd) root() *property {
	if c == nil {
		return &property{}
	}
	return c.Spec.Versions[0].Schema.OpenAPIV3Schema
}

func (p *property) applyDefaults(fields map[string]any) {
	for name, child := range p.Properties {
		if fields[name] == nil && child.Default != nil {
			fields[name] = runtime.DeepCopyJSONValue(child.Default)
			if number, ok := child.Default.(float64); ok {
				fields[name] = int64(number)
			}
		}
		if nested, ok := fields[name].(map[string]any); ok {
			child.applyDefaults(nested)
		}
	}
}
