// Package render fills a Cluster's parameters into a ClusterTemplate. It does no I/O, and runs nothing of a tenant's:
// charts are rendered later, by Helm in a sandbox.
//
// Its errors are stalled, with the reason InvalidParameter or InvalidTemplate.
package render

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// maxBytes limits a rendered template, which is part of the record of each of its clusters.
const maxBytes = 256 << 10

var errTooLarge = invalidTemplate(
	"it takes more than %d KiB with its parameters: move large manifests to a manifestsURL or a chart", maxBytes>>10)

// These are the fields of a Cluster's spec that a template can set. Each other field names data or a Secret, or asks
// for an action.
var (
	// fixedFields keep the template's values for as long as the Cluster has the template.
	fixedFields = []string{
		"addons", "adminAccess", "apiServer", "channel", "controllerManager", "datastore", "idleTimeout",
		"issueKubeconfig", "kubeProxy", "mount", "networking", "nodeAccess", "scheduler", "secrets", "snapshots",
		"tlsSANs", "updatePolicy", "version",
	}
	// initialFields only get a first value, because a cluster's owner has to be able to move, stop and keep it.
	initialFields = []string{"hostSelector", "power", "ttl"}
)

var chartVersion = regexp.MustCompile(`^[-+.,*~^<>=!| 0-9A-Za-z]{1,256}$`)

// Result is a rendered template.
type Result struct {
	state.Template
	// Initial has the template's values for the fields that it does not fix.
	Initial v1alpha1.ClusterSpec
}

// Template renders a template for a request.
func Template(template v1alpha1.ClusterTemplateSpec, request v1alpha1.TemplateReference) (*Result, error) {
	values, err := resolveParameters(template.Parameters, request.Parameters)
	if err != nil {
		return nil, err
	}
	e := &expander{parameters: values}
	result := &Result{Template: state.Template{Request: *request.DeepCopy()}}
	if result.Spec, result.Initial, err = clusterSpec(e, template.Cluster); err != nil {
		return nil, err
	}
	for i, content := range template.Content {
		releases, err := releasesOf(e, fmt.Sprintf("content[%d]", i), content)
		if err != nil {
			return nil, err
		}
		for _, release := range releases {
			if slices.ContainsFunc(result.Releases, func(r state.HelmRelease) bool { return r.Name == release.Name }) {
				return nil, invalidTemplate("two releases would be named %s: rename one in content", release.Name)
			}
			result.Releases = append(result.Releases, release)
		}
	}
	if len(encode(result.Template)) > maxBytes {
		return nil, errTooLarge
	}
	return result, nil
}

// clusterSpec returns the merge patch of the fixed fields, and the initial fields.
func clusterSpec(e *expander, raw *runtime.RawExtension) (fixed string, initial v1alpha1.ClusterSpec, _ error) {
	fields, err := e.object("cluster", raw, toAPI)
	if err != nil || len(fields) == 0 {
		return "", initial, err
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if !slices.Contains(fixedFields, name) && !slices.Contains(initialFields, name) {
			return "", initial, invalidTemplate("cluster.%.63s is not a field that a template can set", name)
		}
		// Each field is decoded alone, because the decoder's errors about types name no field.
		err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(
			map[string]any{name: fields[name]}, &v1alpha1.ClusterSpec{}, true)
		if err != nil {
			return "", initial, invalidTemplate("cluster.%s does not fit a Cluster's spec: %.300s", name, err.Error())
		}
	}
	var all v1alpha1.ClusterSpec
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &all); err != nil {
		return "", initial, err
	}
	maps.DeleteFunc(fields, func(name string, _ any) bool { return slices.Contains(initialFields, name) })
	return encode(fields), v1alpha1.ClusterSpec{HostSelector: all.HostSelector, Power: all.Power, TTL: all.TTL}, nil
}

// releasesOf returns the releases for one entry of a template's content.
func releasesOf(e *expander, path string, content v1alpha1.TemplateContent) ([]state.HelmRelease, error) {
	namespace, err := e.text(path+".namespace", cmp.Or(content.Namespace, metav1.NamespaceDefault), toAPI)
	if err != nil {
		return nil, err
	}
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return nil, invalidValue(content.Namespace, "%s.namespace is %.70q, but must be a DNS label", path, namespace)
	}
	release := state.HelmRelease{Name: content.Name, Namespace: namespace, ManifestsURL: content.ManifestsURL}
	if len(content.Manifests) > 0 {
		return manifestReleases(e, path, content.Manifests, release)
	}
	if content.Chart != nil {
		release.Chart, err = chartOf(e, path+".chart", content.Chart)
	}
	return []state.HelmRelease{release}, err
}

func chartOf(e *expander, path string, chart *v1alpha1.TemplateChart) (*state.Chart, error) {
	version, err := e.text(path+".version", chart.Version, toAPI)
	if err != nil {
		return nil, err
	}
	if !chartVersion.MatchString(version) {
		return nil, invalidValue(chart.Version, "%s.version is %.70q, but must be a version", path, version)
	}
	rendered := &state.Chart{
		Repository: chart.Repository, Name: chart.Name, Version: version, SkipHooks: chart.SkipHooks,
	}
	values, err := e.object(path+".values", chart.Values, toChart)
	if len(values) > 0 {
		rendered.Values = encode(values)
	}
	return rendered, err
}

// manifestReleases gives CRDs a release of their own, which comes first. Helm could not otherwise install a CRD
// together with its objects, or else would never upgrade it.
func manifestReleases(
	e *expander, path string, manifests []runtime.RawExtension, release state.HelmRelease,
) (releases []state.HelmRelease, _ error) {
	var crds, others []string
	for i := range manifests {
		path := fmt.Sprintf("%s.manifests[%d]", path, i)
		fields, err := e.object(path, &manifests[i], toAPI)
		if err != nil {
			return nil, err
		}
		object := unstructured.Unstructured{Object: fields}
		if object.GetAPIVersion() == "" || object.GetKind() == "" || object.GetName() == "" {
			return nil, invalidTemplate("%s needs an apiVersion, a kind and a metadata.name", path)
		}
		isCRD := object.GetKind() == "CustomResourceDefinition"
		// An update that drops one of these must not delete it, because that would delete the users' objects too.
		if isCRD || object.GetKind() == "Namespace" {
			err := unstructured.SetNestedField(fields, "keep", "metadata", "annotations", "helm.sh/resource-policy")
			if err != nil {
				return nil, invalidTemplate("%s.metadata.annotations must be a map", path)
			}
		}
		if isCRD {
			crds = append(crds, encode(fields))
		} else {
			others = append(others, encode(fields))
		}
	}

	add := func(name string, documents []string) {
		if len(documents) > 0 {
			release.Name, release.Manifests = name, strings.Join(documents, "\n---\n")
			releases = append(releases, release)
		}
	}
	name := release.Name
	add(name+"-crds", crds)
	add(name, others)
	return releases, nil
}

// encode returns one line of JSON, which is YAML too.
func encode(value any) string {
	encoded, _ := json.Marshal(value) //nolint:errchkjson // it was parsed from JSON
	return string(encoded)
}

func invalidTemplate(format string, args ...any) error {
	return reconcile.Stalled(v1alpha1.ReasonInvalidTemplate, format, args...)
}

func invalidParameter(format string, args ...any) error {
	return reconcile.Stalled(v1alpha1.ReasonInvalidParameter, format, args...)
}

// invalidValue blames a field's parameters for its value, if the field's source has any.
func invalidValue(source, format string, args ...any) error {
	if match := reference.FindStringSubmatch(source); match != nil {
		return invalidParameter("%s: check the parameter %s", fmt.Sprintf(format, args...), match[1])
	}
	return invalidTemplate(format, args...)
}
