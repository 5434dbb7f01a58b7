package plugin

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"

	"slipway.dev/slipway/apis/v1alpha1"
)

func FuzzADocumentGivesItsValuesAndShowsNone(f *testing.F) {
	for _, seed := range [][2]string{
		{`{"a":"`, `","b":{"c":[1]},"d":1.50}`}, {"\ufeff {\n\"a\":", "}"}, {`{"a":null,"b":"`, `"}`},
		{`{"a":"1","a":"`, `"}`}, {`{"`, `":1}`}, {"A=", "\nB=2"}, {"\u00a0{", "}"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		content := []byte(before + "hunter2!" + after) // no key holds the last character
		in := newSecretInput(bytes.NewReader(content), io.Discard)
		if err := in.addStdinDocument(); err != nil {
			if !strings.Contains(before+after, "hunter2") {
				require.NotContains(t, err.Error(), "hunter2")
			}
			return
		}

		var members map[string]json.RawMessage
		if json.Unmarshal(content, &members) != nil {
			return
		}
		require.Len(t, in.values, len(members))
		for key, raw := range members {
			want := string(raw)
			_ = json.Unmarshal(raw, &want) // anything but a string stays JSON
			require.Equal(t, want, string(in.values[key]))
		}
	})
}

func FuzzAHostSelectorMeansWhatItDoesToKubectl(f *testing.F) {
	for _, seed := range []string{
		"zone=a", "zone=a,example.com/disk=", "zone=a,zone=b", "zone!=a", "zone==a", "zone", "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		selector := map[string]v1alpha1.LabelValue{}
		if addLabels(selector, text) != nil {
			return
		}
		want, err := labels.ConvertSelectorToLabelsMap(text)
		require.NoError(t, err)
		require.NotEmpty(t, want)
		require.Len(t, selector, len(want))
		for key, value := range want {
			require.EqualValues(t, value, selector[key])
		}
	})
}
