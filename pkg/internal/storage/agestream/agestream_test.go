package agestream

import (
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func keyOf(t *testing.T, content string) (*Key, error) {
	path := filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return ReadKey(path)
}

func newKey(t *testing.T) (*Key, string) {
	content, err := NewKey()
	require.NoError(t, err)
	key, err := keyOf(t, string(content))
	require.NoError(t, err)
	return key, string(content)
}

func TestOnlyAWholeStreamOpensAndOnlyWithItsKey(t *testing.T) {
	key, text := newKey(t)
	other, otherText := newKey(t)
	var stream bytes.Buffer
	require.NoError(t, key.Seal(&stream, func(w io.Writer) error {
		_, err := io.CopyN(w, rand.Reader, 200_000)
		return err
	}))
	whole := stream.Bytes()
	open := func(k *Key, r io.Reader) error { return k.Open(r, func(io.Reader) error { return nil }) }

	rotated, err := keyOf(t, "\ufeff"+strings.ReplaceAll(otherText+"\n  "+text, "\n", "\r\n"))
	require.NoError(t, err)
	require.NoError(t, open(rotated, bytes.NewReader(whole)))
	require.ErrorIs(t, open(other, bytes.NewReader(whole)), ErrWrongKey)
	header := bytes.Index(whole, []byte("\n--- ")) + 49
	for _, size := range []int{0, 10, header, header + 16, header + 16 + 65536 + 16, len(whole) / 2, len(whole) - 1} {
		require.ErrorIs(t, open(key, bytes.NewReader(whole[:size])), ErrDamaged, size)
	}
	flipped := slices.Clone(whole)
	flipped[len(whole)/2] ^= 1
	require.ErrorIs(t, open(key, bytes.NewReader(flipped)), ErrDamaged)
	interrupted := io.MultiReader(bytes.NewReader(whole[:100_000]), iotest.ErrReader(os.ErrDeadlineExceeded))
	require.ErrorIs(t, open(key, interrupted), os.ErrDeadlineExceeded)
}

func TestAKeyFileReadsTheSameFromAnyEditor(t *testing.T) {
	want, text := newKey(t)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	for _, content := range []string{
		utf16, strings.ReplaceAll(text, "\n", "\r"), strings.ReplaceAll(text, "\n", "\u200b\n"),
	} {
		got, err := keyOf(t, content)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestABadKeyIsNamedAndNeverShown(t *testing.T) {
	_, text := newKey(t)
	for content, want := range map[string]string{
		"": "holds none", "# only\n": "holds none", text[:len(text)-3]: "line 2",
	} {
		_, err := keyOf(t, content)
		require.ErrorIs(t, err, ErrNoKey)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), text[len(text)-20:len(text)-3])
	}
}
