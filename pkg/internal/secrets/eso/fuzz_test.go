package eso

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzAFailedTemplateShowsNoValueAndStaysJSON(f *testing.F) {
	for _, seed := range [][2]string{
		{`parsing "`, `" at <x>: "\`}, {"", `>: map has no entry for key "p"`},
		{"invalid character '", "' "}, {"\n\xff", "\\"},
	} {
		f.Add(seed[0], seed[1], uint8(6))
	}
	f.Fuzz(func(t *testing.T, before, after string, size uint8) {
		const start = `unable to execute template at key a: template: a:1:2: executing "a" at <.p | f>: ` +
			`error calling f: `
		line, err := json.Marshal([]string{start + before + "hunter2" + after, "next"})
		require.NoError(t, err)
		var log bytes.Buffer
		r := redactingWriter(&log)
		for piece := range slices.Chunk(append(line, '\n'), int(size)+1) {
			_, _ = r.Write(piece)
		}
		require.NotContains(t, log.String(), "hunter2")
		if len(line) < maxLine {
			var got []string
			require.NoError(t, json.Unmarshal(log.Bytes(), &got))
			require.Equal(t, "next", got[1])
		}
	})
}

func FuzzASlimBundleHasOnlyOurKinds(f *testing.F) {
	for _, seed := range []string{
		bundle, bundle + bundle, strings.Replace(bundle, "storage: true", "storage: false", 1), "", "- a",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		raw, err := trimBundle(strings.NewReader(text))
		if err != nil {
			return
		}
		var crds []CRD
		require.NoError(t, json.Unmarshal(raw, &crds))
		require.True(t, slices.ContainsFunc(crds, func(c CRD) bool { return c.Resource == ClusterStores }))
		for _, crd := range crds {
			var spec struct {
				Versions   []struct{ Storage bool }
				Conversion any
			}
			require.NoError(t, json.Unmarshal(crd.Spec, &spec))
			require.True(t, strings.HasSuffix(crd.Name(), group), crd.Name())
			require.True(t, len(spec.Versions) == 1 && spec.Versions[0].Storage, crd.Name())
			require.Nil(t, spec.Conversion, crd.Name())
		}
	})
}
