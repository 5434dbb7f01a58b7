package linewriter

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzLinesAreTheSameHoweverOutputIsSplit(f *testing.F) {
	const limit = 8
	for _, size := range []uint8{0, 2, 200} {
		f.Add([]byte("a\n\n1234567\n12345678\nfar over the limit\nb\nunfinished and long"), size)
	}
	f.Fuzz(func(t *testing.T, output []byte, size uint8) {
		var got, want []string
		w := New(limit, func(line []byte) { got = append(got, string(line)) })
		for piece := range slices.Chunk(output, int(size)+1) {
			n, err := w.Write(piece)
			require.NoError(t, err)
			require.Len(t, piece, n)
			require.LessOrEqual(t, len(w.(*writer).partial), limit)
		}
		for line := range bytes.Lines(output[:bytes.LastIndexByte(output, '\n')+1]) {
			want = append(want, string(line[:min(len(line), limit)]))
		}
		require.Equal(t, want, got)
	})
}
