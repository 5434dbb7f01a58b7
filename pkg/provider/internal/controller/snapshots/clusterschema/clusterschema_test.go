package clusterschema

import (
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/apis/v1alpha1"
)

func complete(t *testing.T, text string) (spec v1alpha1.ClusterSpec, _ error) {
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), &spec))
	err := Complete(t.Context(), &spec)
	return spec, err
}

func TestASpecGetsItsDefaults(t *testing.T) {
	spec, err := complete(t, `{apiServer: {oidc: {issuerURL: "https://id.example.com", clientID: app}}}`)
	require.NoError(t, err)
	require.Equal(t, "10.43.0.0/16", spec.Networking.ServiceCIDR)
	require.Equal(t, new("oidc:"), spec.APIServer.OIDC.UsernamePrefix)
}

func TestWhatKCPWouldRefuse(t *testing.T) {
	for text, want := range map[string]string{
		`{networking: {cni: Other}}`:                          "spec.networking.cni",
		`{networking: {podCIDR: 10.43.0.0/16}}`:               "must not overlap",
		`{adminAccess: [anywhere]}`:                           "must be an address range",
		`{nodeAccess: ["::/0", "::/0"]}`:                      "Duplicate value",
		`{secrets: {paths: ["../other"]}}`:                    "spec.secrets.paths[0]",
		`{secrets: {paths: ["a\" {}\npath \"*"]}}`:            "spec.secrets.paths[0]",
		`{apiServer: {featureGates: {"A=true,B": true}}}`:     "only letters and digits",
		`{apiServer: {enableAdmissionPlugins: ["A --flag"]}}`: "enableAdmissionPlugins[0]",
	} {
		_, err := complete(t, text)
		require.ErrorContains(t, err, want, text)
	}
}
