package eso

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const bundle = `---
metadata: {name: clustersecretstores.external-secrets.io}
spec:
  group: external-secrets.io
  names: {plural: clustersecretstores}
  conversion: {strategy: Webhook}
  versions:
    - {name: v1beta1, served: true}
    - name: v1
      storage: true
      schema:
        openAPIV3Schema:
          description: gone
          properties:
            description: {type: string, description: gone}
            list: {items: {additionalProperties: {description: gone}}}
`

func TestSlimKeepsEveryField(t *testing.T) {
	raw, err := trimBundle(strings.NewReader(bundle))
	require.NoError(t, err)
	var crds []CRD
	require.NoError(t, json.Unmarshal(raw, &crds))
	require.Len(t, crds, 1)
	require.Equal(t, "clustersecretstores.external-secrets.io", crds[0].Name())
	require.NotRegexp(t, "gone|v1beta1|Webhook", string(crds[0].Spec))
	require.Contains(t, string(crds[0].Spec), `"description":{"type":"string"}`)

	_, err = trimBundle(strings.NewReader(strings.ReplaceAll(bundle, "external-secrets.io", "example.com")))
	require.ErrorContains(t, err, "it holds clustersecretstores.example.com")
}
