package driver

import (
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzOnlyAnAnswerOfTheContractCounts(f *testing.F) {
	for _, seed := range []string{
		`{"id":"i-1","addresses":{"internal":["192.0.2.1"],"external":["2001:db8::1"]}}`,
		`{"machines":[{"id":"i-1","name":"a"}]}`, `{"machines":[]}`,
		`{"machines":[null]}`, `{"machines":[]} more`, `{"id":"a\nb"}`,
		`{"id":"a","addresses":{"internal":["b"]}}`, "null", "",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, answer []byte) {
		path := filepath.Join(t.TempDir(), "answer")
		require.NoError(t, os.WriteFile(path, answer, 0o600))
		program := Exec{Command: []string{"sh", "-c", `exec cat "$0"`, path}}
		if m, err := program.Create(t.Context(), Request{}, ""); err == nil {
			require.True(t, json.Valid(answer) && m.ID != "" && !strings.ContainsAny(m.ID, " \t\r\n\x00"), m.ID)
			for _, address := range slices.Concat(m.Addresses.Internal, m.Addresses.External) {
				_, err := netip.ParseAddr(address)
				require.NoError(t, err)
			}
		} else {
			require.Zero(t, m)
			require.NotContains(t, err.Error(), "\n")
		}
		// An answer that lists nothing must not pass for an empty list, by which all machines have gone.
		if machines, err := program.List(t.Context(), Request{}); err == nil {
			var said struct{ Machines *[]json.RawMessage }
			require.NoError(t, json.Unmarshal(answer, &said))
			require.NotNil(t, said.Machines)
			require.Len(t, machines, len(*said.Machines))
			for _, m := range machines {
				require.NotEmpty(t, m.ID)
				require.NotEmpty(t, m.Name)
			}
		}
	})
}

func FuzzAnErrorLineFitsACondition(f *testing.F) {
	for _, seed := range []string{"", "first\nlast\n\n", "\xff\n", "x" + strings.Repeat("é", maxErrorLine)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, stderr []byte) {
		line := (&tailBuffer{stderr}).lastLine()
		require.True(t, line != "" && len(line) <= maxErrorLine, line)
		require.True(t, utf8.ValidString(line) && !strings.Contains(line, "\n"), line)
	})
}
