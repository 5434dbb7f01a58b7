package k3s

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/state"
)

func writeInPieces(w io.Writer, output []byte, size uint8) {
	for piece := range slices.Chunk(output, int(size)+1) {
		_, _ = w.Write(piece)
	}
}

func FuzzTheCauseIsOneLineHoweverOutputIsSplit(f *testing.F) {
	for _, seed := range []string{
		"I0101 a] fine\nE0101 a] bad\n" + `time="t" level=fatal msg="two\nlines \xff"` + "\npanic: later\n",
		"Error: " + strings.Repeat("é", maxErrorLine) + "\n",
		"F0101 a] unfinished",
	} {
		f.Add([]byte(seed), uint8(2))
	}
	f.Fuzz(func(t *testing.T, output []byte, size uint8) {
		var whole, split errorRecorder
		_, _ = whole.writer().Write(output)
		writeInPieces(split.writer(), output, size)
		texts := []string{split.fatal, split.last}
		require.Equal(t, []string{whole.fatal, whole.last}, texts)
		for _, text := range texts {
			require.True(t, utf8.ValidString(text) && !strings.ContainsAny(text, "\r\n"), text)
		}
	})
}

func FuzzEachLineGoesWholeToOneLog(f *testing.F) {
	f.Add([]byte(`{"kind":"Event","verb":"get"}`+"\nother\n\n"+`{"kind":"Event","unfinished`), uint8(6))
	f.Add([]byte(` {"kind":"Event"}`+"\n"), uint8(0))
	f.Fuzz(func(t *testing.T, output []byte, size uint8) {
		var audit, rest, wantAudit, wantRest strings.Builder
		writeInPieces(splitAuditLog(&audit, &rest), output, size)
		for line := range bytes.Lines(output[:bytes.LastIndexByte(output, '\n')+1]) {
			if bytes.HasPrefix(line, []byte(`{"kind":"Event"`)) {
				wantAudit.Write(line)
			} else {
				wantRest.Write(line)
			}
		}
		require.Equal(t, wantAudit.String(), audit.String())
		require.Equal(t, wantRest.String(), rest.String())
	})
}

func FuzzAnAgentsConfigKeepsAllElse(f *testing.F) {
	for _, seed := range []string{
		`{"FlannelBackend":"none","ClusterDNS":"10.43.0.10","Large":12345678901234567890}`, "{}", "null", "[]", "",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, answer []byte) {
		resp := &http.Response{Header: http.Header{}, Body: io.NopCloser(bytes.NewReader(answer))}
		if RewriteAgentConfig(resp, state.Nodes{}) != nil {
			return
		}
		read := func(r io.Reader) (config map[string]any) {
			decoder := json.NewDecoder(r)
			decoder.UseNumber()
			require.NoError(t, decoder.Decode(&config))
			return config
		}
		want := read(bytes.NewReader(answer))
		require.NotNil(t, want)
		maps.Copy(want, map[string]any{
			"FlannelBackend": "vxlan", "DisableNPC": true, "DisableServiceLB": true, "DisableKubeProxy": false,
		})
		require.Equal(t, want, read(io.LimitReader(resp.Body, resp.ContentLength)))
	})
}

func FuzzAPatchReleaseIsASafeStepOneWay(f *testing.F) {
	for _, to := range []string{
		"v1.35.2+k3s1", "v1.35.1+k3s2", "v1.36.0+k3s1", "v1.37.0+k3s1", "v1.35.2-rc1+k3s1", "v2.0.0", "latest",
	} {
		f.Add("v1.35.1+k3s1", to)
	}
	f.Fuzz(func(t *testing.T, from, to string) {
		require.NoError(t, CheckUpgrade(from, from))
		if IsPatch(from, to) {
			require.NoError(t, CheckUpgrade(from, to))
			require.False(t, IsPatch(to, from) || IsLaterMinor(from, to))
		}
		if IsLaterMinor(from, to) {
			require.Error(t, CheckUpgrade(to, from))
		}
	})
}
