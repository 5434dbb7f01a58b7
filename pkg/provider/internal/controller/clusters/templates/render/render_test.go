package render

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

type values = map[string]v1alpha1.ParameterValue

func render(t *testing.T, spec string, given values) (*Result, error) {
	t.Helper()
	var template v1alpha1.ClusterTemplateSpec
	require.NoError(t, yaml.UnmarshalStrict([]byte(spec), &template))
	return Template(template, v1alpha1.TemplateReference{Name: "t", Parameters: given})
}

func withValues(parameters, chartValues string) string {
	return fmt.Sprintf(`{parameters: [%s], content: [{name: a, chart: {version: "1", values: %s}}]}`,
		parameters, chartValues)
}

func withData(data string) string {
	return `{parameters: [{name: p}],
  content: [{name: a, manifests: [{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: ` + data + `}]}]}`
}

func TestReferences(t *testing.T) {
	result, err := render(t, withValues(
		`{name: s}, {name: i, type: Integer, default: "007"}, {name: b, type: Boolean}, {name: e, default: ""}`,
		`{s: $(params.s), i: [$(params.i)], b: $(params.b), mixed: "$(params.i)-$(params.b)$(params.e)",
  escaped: $$(params.i), shell: "$(date) ${x} $$", big: 9007199254740993, own: "{{ .Release.Name }}"}`),
		values{"s": "12", "b": "true"})
	require.NoError(t, err)
	assert.Equal(t, `{"b":true,"big":9007199254740993,"escaped":"$(params.i)","i":[7],"mixed":"7-true",`+
		`"own":"{{ .Release.Name }}","s":"12","shell":"$(date) ${x} $$"}`, result.Releases[0].Chart.Values)
	assert.Equal(t, "default", result.Releases[0].Namespace)
}

func FuzzAParameterStaysAValue(f *testing.F) {
	for _, seed := range []string{
		"", "x\n---\nkind: Secret", `", "other": "`, "{{ fail }}", "$(params.p)", "\u2028\x00\ufeff", "null",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		value = strings.ToValidUTF8(value[:min(len(value), 4096)], "")
		result, err := render(t, withData("{key: $(params.p)}"), values{"p": v1alpha1.ParameterValue(value)})
		if notInYAML.MatchString(value) {
			require.Error(t, err)
			return
		}
		require.NoError(t, err)
		manifests := result.Releases[0].Manifests
		require.NotContains(t, manifests, "\n")
		var object struct{ Data map[string]any }
		require.NoError(t, yaml.Unmarshal([]byte(manifests), &object))
		require.Equal(t, map[string]any{"key": value}, object.Data)
	})
}

func TestCRDsComeFirstAndAreKept(t *testing.T) {
	result, err := render(t, `{content: [{name: a, manifests: [
  {apiVersion: v1, kind: Widget, metadata: {name: w}},
  {apiVersion: v1, kind: CustomResourceDefinition, metadata: {name: c}}]}]}`, nil)
	require.NoError(t, err)
	require.Len(t, result.Releases, 2)
	assert.Equal(t, "a-crds", result.Releases[0].Name)
	assert.Contains(t, result.Releases[0].Manifests, `"helm.sh/resource-policy":"keep"`)
	assert.JSONEq(t, `{"apiVersion":"v1","kind":"Widget","metadata":{"name":"w"}}`, result.Releases[1].Manifests)
}

func TestBadParameters(t *testing.T) {
	const whole = "{v: $(params.p)}"
	for _, test := range []struct{ spec, value, want string }{
		{withValues("{name: q}", "{}"), "", `no parameter "p": it has q`},
		{withValues("{name: p}, {name: q}", "{}"), "", "q is required"},
		{withValues("{name: p, type: Integer}", whole), "1.5", "whole number"},
		{withValues("{name: p, type: Integer}", whole), "9007199254740993", "whole number"},
		{withValues("{name: p, type: Boolean}", whole), "yes", "true or false"},
		{withValues("{name: p, enum: [a, b]}", whole), "c", "one of a, b"},
		{withValues("{name: p, pattern: a|b}", whole), "ab", "must match a|b"},
		{withValues("{name: p, pattern: a}", whole), "a\n", "must match"},
		{withValues("{name: p}", whole), "a\nkind: Secret", "line break"},
		{withValues("{name: p}", whole), "a\u2028b", "line break"},
		{withData("{key: $(params.p)}"), "a\u0085b", `must not hold the character "\u0085"`},
		{withValues("{name: p}", whole), "{{ lookup }}", "{{"},
		{withValues("{name: p}", `{v: "$(params.p)$(params.p)"}`), "{ lookup }} {", "{{"},
		{withValues("{name: p}", `{v: "{$(params.p)}"}`), "{ lookup }", "{{"},
		{`{parameters: [{name: p}], content: [{name: a, namespace: $(params.p)}]}`, "--x", "check the parameter p"},
		{`{parameters: [{name: p}], content: [{name: a, chart: {version: $(params.p)}}]}`, "", "must be a version"},
	} {
		_, err := render(t, test.spec, values{"p": v1alpha1.ParameterValue(test.value)})
		assert.ErrorContains(t, err, test.want)
		assert.Equal(t, v1alpha1.ReasonInvalidParameter, reconcile.StateOf(err).Reason, test.want)
	}
}

func TestBadTemplates(t *testing.T) {
	withCluster := func(fields string) string { return "{parameters: [{name: p}], cluster: " + fields + "}" }
	for _, test := range []struct{ spec, want string }{
		{withCluster("{from: {snapshot: s}}"), "cluster.from is not a field that a template can set"},
		{withCluster("{restore: {snapshot: s}}"), "cluster.restore is not"},
		{withCluster("{template: {name: other}}"), "cluster.template is not"},
		{withCluster("{kubeconfigSecretRef: {name: s}}"), "cluster.kubeconfigSecretRef is not"},
		{withCluster("{secrets: {pahts: [a]}}"), `unknown field "secrets.pahts"`},
		{withCluster("{mount: $(params.p)}"), "cluster.mount does not fit"},
		{withCluster("{power: On}"), "cluster.power does not fit"},
		{withData("{key: $(params.q)}"), `manifests[0].data.key refers to the parameter "q"`},
		{withData("{$(params.p): value}"), "in a key"},
		{withValues("{name: p}", `{v: '{{ print "$(params.p)" }}'}`), "between {{ and }}"},
		{withData("{key: " + strings.Repeat("$(params.p)", 65) + "}"), "more than 256 KiB"},
		{withData("{key: " + strings.Repeat("<", 50_000) + "}"), "more than 256 KiB"},
		{withValues("{name: p, pattern: (}", "{}"), "pattern of the parameter p"},
		{withValues("{name: p}, {name: i, type: Integer, default: x}", "{}"), "default of the parameter i must"},
		{`{parameters: [{name: p}], content: [{name: a, manifests: [{kind: A}]}]}`, "needs an apiVersion"},
		{`{parameters: [{name: p}], content: [{name: a-crds}, {name: a,
  manifests: [{apiVersion: v1, kind: CustomResourceDefinition, metadata: {name: c}}]}]}`, "named a-crds"},
	} {
		_, err := render(t, test.spec, values{"p": v1alpha1.ParameterValue(strings.Repeat("x", 4096))})
		assert.ErrorContains(t, err, test.want)
		assert.Equal(t, v1alpha1.ReasonInvalidTemplate, reconcile.StateOf(err).Reason, test.want)
	}
}
