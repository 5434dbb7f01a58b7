package v1alpha1

import (
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/randfill"
	"sigs.k8s.io/yaml"
)

func TestWhatACloneInherits(t *testing.T) {
	const source = `{secrets: {access: ReadWrite, paths: [app]}, adminAccess: [10.0.0.0/8], nodeAccess: [10.1.0.0/16],
		apiServer: {enableAdmissionPlugins: [AlwaysPullImages], featureGates: {A: false}, audit: {level: Request}}}`
	for name, c := range map[string]struct{ source, spec, want string }{
		"all that it leaves out": {source, `{}`, source},
		"secrets that are off":   {`{secrets: {enabled: false}}`, `{secrets: {}}`, `{secrets: {enabled: false}}`},
		"the paths, when it sets only the access": {
			`{secrets: {paths: [app]}}`, `{secrets: {enabled: true, access: ReadWrite}}`, `{secrets: {enabled: true, access: ReadWrite, paths: [app]}}`,
		},
		"no list that it sets": {
			`{secrets: {paths: [app]}, adminAccess: [10.0.0.0/8]}`, `{secrets: {paths: [db]}, adminAccess: [0.0.0.0/0]}`, `{secrets: {paths: [db]}, adminAccess: [0.0.0.0/0]}`,
		},
		"the gates that it does not name": {
			`{apiServer: {featureGates: {A: false, B: false}}}`, `{apiServer: {featureGates: {B: true}}}`, `{apiServer: {featureGates: {A: false, B: true}}}`,
		},
		"no plugin that it disables": {
			`{apiServer: {enableAdmissionPlugins: [A, B]}}`, `{apiServer: {disableAdmissionPlugins: [B]}}`, `{apiServer: {enableAdmissionPlugins: [A], disableAdmissionPlugins: [B]}}`,
		},
		"nothing, if it says so": {source, `{inheritAccess: false}`, `{}`},
	} {
		t.Run(name, func(t *testing.T) {
			var (
				spec         ClusterSpec
				source, want Access
			)
			require.NoError(t, yaml.UnmarshalStrict([]byte(c.spec), &spec))
			require.NoError(t, yaml.UnmarshalStrict([]byte(c.source), &source))
			require.NoError(t, yaml.UnmarshalStrict([]byte(c.want), &want))
			require.Equal(t, &want, spec.EffectiveAccess(&source))
		})
	}
}

// A field that is added to Access, or to a type in it, has to be inherited too.
func TestEveryFieldOfAccessIsInherited(t *testing.T) {
	var source Access
	randfill.NewWithSeed(1).NilChance(0).NumElements(1, 2).Funcs(func(s *string, c randfill.Continue) { *s = "x" + c.String(8) }).Fill(&source)
	require.Equal(t, &source, (&ClusterSpec{}).EffectiveAccess(&source))
}
