package uservault

import (
	"encoding/base64"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzAValueComesBackByteForByte(f *testing.F) {
	for _, seed := range []string{
		"", "text", "\n\n", "pä\x00ss\ufffd", "\xff\x00", "/wA=\n\n", "L3dBPQoK\n\n", "dGV4dA==\n\n", "/wA=\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		raw, err := json.Marshal(encode(value))
		require.NoError(t, err)
		var stored any
		require.NoError(t, json.Unmarshal(raw, &stored))
		require.Equal(t, string(value), string(decode(stored)))
	})
}

func TestOtherClientsCanReadAValue(t *testing.T) {
	for _, text := range []string{"text", "dGV4dA==\n\n", "/wA=", "/wA=\n", "\n\n"} {
		require.Equal(t, text, encode([]byte(text)))
	}
	require.Equal(t, "/wA=\n\n", encode([]byte("\xff\x00")))
	decoded, err := base64.StdEncoding.DecodeString("/wA=\n\n")
	require.NoError(t, err)
	require.Equal(t, "\xff\x00", string(decoded))
}
