package bounds_test

import (
	"io/fs"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/config"
)

var (
	// A duration, a map's keys, and its values of the plain type string can be bounded only by a rule.
	boundsValues   = regexp.MustCompile(`^self\.all\(.* && self\[\w+\]\.size\(\) <= \d+\)`)
	boundsKeys     = regexp.MustCompile(`^self\.all\(\w+, \w+\.(size\(\) <= \d+|matches\('\^[^*+']*\$'\))`)
	boundsDuration = regexp.MustCompile(`duration\(self\) >= .* && duration\(self\) <= `)
)

// The generator takes these types from Kubernetes, where they cannot be given a marker.
var kubernetesTypes = []reflect.Type{
	reflect.TypeFor[metav1.TypeMeta](), reflect.TypeFor[metav1.ObjectMeta](),
	reflect.TypeFor[metav1.Condition](), reflect.TypeFor[metav1.Time](), reflect.TypeFor[metav1.MicroTime](),
	reflect.TypeFor[runtime.RawExtension](),
}

// missingBounds maps the path of each field that lacks a bound to what it lacks.
func missingBounds(path string, goType reflect.Type, schema *apiextensionsv1.JSONSchemaProps) map[string]string {
	if goType.Kind() == reflect.Pointer {
		goType = goType.Elem()
	}
	missing := map[string]string{}
	need := func(has bool, what string) {
		if !has {
			missing[path] = what
		}
	}
	hasRule := func(pattern *regexp.Regexp) bool {
		return slices.ContainsFunc(schema.XValidations, func(v apiextensionsv1.ValidationRule) bool {
			return pattern.MatchString(v.Rule)
		})
	}
	switch {
	case slices.Contains(kubernetesTypes, goType), schema.Type == "boolean", len(schema.Enum) > 0:
	case goType == reflect.TypeFor[metav1.Duration]():
		need(schema.MaxLength != nil && hasRule(boundsDuration), "MaxLength, and a rule with both ends of the duration")
	case schema.Type == "string":
		need(schema.MaxLength != nil, "MaxLength")
	case schema.Type == "integer":
		// Above 2^53, a client that reads numbers as floats changes them.
		limit := min(math.Exp2(float64(goType.Bits()-1)), 1<<53)
		need(schema.Minimum != nil && *schema.Minimum >= -limit && schema.Maximum != nil && *schema.Maximum < limit,
			"a Minimum and a Maximum that its type holds")
	case goType.Kind() == reflect.Slice:
		need(schema.MaxItems != nil, "MaxItems")
		maps.Copy(missing, missingBounds(path+"[]", goType.Elem(), schema.Items.Schema))
	case goType.Kind() == reflect.Map:
		need(schema.MaxProperties != nil && hasRule(boundsKeys), "MaxProperties, and a rule for the length of its keys")
		if !hasRule(boundsValues) {
			maps.Copy(missing, missingBounds(path+"{}", goType.Elem(), schema.AdditionalProperties.Schema))
		}
	case goType.Kind() == reflect.Struct:
		for field := range goType.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if name == "" { // inline
				maps.Copy(missing, missingBounds(path, field.Type, schema))
				continue
			}
			maps.Copy(missing, missingBounds(path+"."+name, field.Type, new(schema.Properties[name])))
		}
	default:
		need(false, `"make generate", or a type whose bounds this test knows`)
	}
	return missing
}

func TestEveryFieldOfEverySchemaHasBounds(t *testing.T) {
	scheme := runtime.NewScheme()
	require.NoError(t, v1alpha1.AddToScheme(scheme))
	files, err := fs.Glob(config.FS, "crds/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		content, err := config.FS.ReadFile(file)
		require.NoError(t, err)
		var crd apiextensionsv1.CustomResourceDefinition
		require.NoError(t, yaml.Unmarshal(content, &crd))
		kind, schema := crd.Spec.Names.Kind, crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		for path, what := range missingBounds(kind, scheme.KnownTypes(v1alpha1.SchemeGroupVersion)[kind], schema) {
			t.Errorf("%s needs %s", path, what)
		}
	}
}

func TestAFieldWithNoBoundsIsFound(t *testing.T) {
	type object struct {
		Count  int32             `json:"count"`
		Wide   int32             `json:"wide"`
		Wait   *metav1.Duration  `json:"wait"`
		Names  []string          `json:"names"`
		Labels map[string]string `json:"labels"`
		New    string            `json:"new"`
	}
	var schema apiextensionsv1.JSONSchemaProps
	require.NoError(t, yaml.Unmarshal([]byte(`
properties:
  count: {type: integer, minimum: 1}
  wide: {type: integer, minimum: 1, maximum: 2147483648}
  wait: {type: string, maxLength: 32}
  names: {type: array, items: {type: string}}
  labels: {type: object, maxProperties: 1, additionalProperties: {type: string}}
`), &schema))
	assert.ElementsMatch(t, []string{".count", ".wide", ".wait", ".names", ".names[]", ".labels", ".labels{}", ".new"},
		slices.Collect(maps.Keys(missingBounds("", reflect.TypeFor[object](), &schema))))
}
