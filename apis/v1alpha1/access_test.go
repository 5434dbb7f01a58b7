package v1alpha1

import (
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/randfill"
	"sigs.k8s.io/yaml"
)

func TestEffectiveAccess(t *testing.T) {
	const source = `{secrets: {access: ReadWrite, paths: [app]}, adminAccess: [10.0.0.0/8], nodeAccess: [10.1.0.0/16],
		apiServer: {enableAdmissionPlugins: [AlwaysPullImages], featureGates: {A: false}, audit: {level: Request}}}`
	for name, tc := range map[string]struct{ source, spec, want string }{
		"unset fields are inherited": {source: source, spec: `{}`, want: source},
		"disabled secrets are inherited": {
			source: `{secrets: {enabled: false}}`,
			spec:   `{secrets: {}}`,
			want:   `{secrets: {enabled: false}}`,
		},
		"paths are inherited when only access is set": {
			source: `{secrets: {paths: [app]}}`,
			spec:   `{secrets: {enabled: true, access: ReadWrite}}`,
			want:   `{secrets: {enabled: true, access: ReadWrite, paths: [app]}}`,
		},
		"write access is not inherited for other paths": {
			source: `{secrets: {access: ReadWrite, paths: [app]}}`,
			spec:   `{secrets: {paths: [db]}}`,
			want:   `{secrets: {paths: [db]}}`,
		},
		"a list in the spec replaces the inherited list": {
			source: `{secrets: {paths: [app]}, adminAccess: [10.0.0.0/8]}`,
			spec:   `{secrets: {paths: [db]}, adminAccess: [0.0.0.0/0]}`,
			want:   `{secrets: {paths: [db]}, adminAccess: [0.0.0.0/0]}`,
		},
		"feature gates are merged": {
			source: `{apiServer: {featureGates: {A: false, B: false}}}`,
			spec:   `{apiServer: {featureGates: {B: true}}}`,
			want:   `{apiServer: {featureGates: {A: false, B: true}}}`,
		},
		"a plugin that the spec disables is not inherited": {
			source: `{apiServer: {enableAdmissionPlugins: [A, B]}}`,
			spec:   `{apiServer: {disableAdmissionPlugins: [B]}}`,
			want:   `{apiServer: {enableAdmissionPlugins: [A], disableAdmissionPlugins: [B]}}`,
		},
		"inheritAccess false inherits nothing": {source: source, spec: `{inheritAccess: false}`, want: `{}`},
	} {
		t.Run(name, func(t *testing.T) {
			var (
				spec         ClusterSpec
				source, want Access
			)
			require.NoError(t, yaml.UnmarshalStrict([]byte(tc.spec), &spec))
			require.NoError(t, yaml.UnmarshalStrict([]byte(tc.source), &source))
			require.NoError(t, yaml.UnmarshalStrict([]byte(tc.want), &want))
			require.Equal(t, &want, spec.EffectiveAccess(&source))
		})
	}
}

// This test fails if a field is added to Access, or to a type in it, and EffectiveAccess does not inherit the field.
func TestEveryFieldOfAccessIsInherited(t *testing.T) {
	nonEmptyString := func(s *string, c randfill.Continue) { *s = "x" + c.String(8) }
	var source Access
	randfill.NewWithSeed(1).NilChance(0).NumElements(1, 2).Funcs(nonEmptyString).Fill(&source)
	require.Equal(t, &source, (&ClusterSpec{}).EffectiveAccess(&source))
}
