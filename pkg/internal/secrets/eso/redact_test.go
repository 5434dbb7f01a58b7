package eso

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNoErrorQuotesAValue(t *testing.T) {
	const start = `unable to execute template at key a: template: a:1:2: executing "a" at <.p | f>: `
	const cut = "(left out, as it can hold a value)"
	for message, want := range map[string]string{
		start + `error calling f: parsing "hunter2" at <x>: "\`:          start + cut,
		start + `range can't iterate over hunter2`:                       start + cut,
		start + `map has no entry for key "p"`:                           start + `map has no entry for key "p"`,
		"could not unmarshal template to 'map': cannot unmarshal hunter": "could not unmarshal template to " + cut,

		`extract: invalid character '"' looking for a value`: "extract: invalid character looking for a value",
		"permission denied": "permission denied",
	} {
		line, err := json.Marshal([]string{message, "after"})
		require.NoError(t, err)
		var log bytes.Buffer
		r := redactingWriter(&log)
		for piece := range slices.Chunk(append(line, '\n'), 7) {
			_, _ = r.Write(piece)
		}
		var got []string
		require.NoError(t, json.Unmarshal(log.Bytes(), &got))
		require.Equal(t, []string{want, "after"}, got)
	}
}
