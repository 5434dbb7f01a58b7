package agestream

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
)

func keyInMemory(f *testing.F) *Key {
	identity, err := age.GenerateX25519Identity()
	require.NoError(f, err)
	return &Key{[]*age.X25519Identity{identity}}
}

func FuzzAKeyFileGivesItsKeyAndNeverShowsIt(f *testing.F) {
	for _, seed := range [][2]string{
		{"", ""}, {"\ufeff# a note\r\n  ", "\r\n"}, {"", "x"}, {"# ", ""}, {"key: ", "\n"}, {"", "\nmore"},
	} {
		f.Add(seed[0], seed[1])
	}
	secret := keyInMemory(f).identities[0].String()
	f.Fuzz(func(t *testing.T, before, after string) {
		key, err := keyOf(t, before+secret+after)
		if err != nil {
			require.ErrorIs(t, err, ErrNoKey)
			require.NotContains(t, strings.ToUpper(err.Error()), secret[20:40])
			return
		}
		if !strings.Contains(before+after, "AGE-SECRET-KEY-1") {
			require.Len(t, key.identities, 1)
			require.Equal(t, secret, key.identities[0].String())
		}
	})
}

func FuzzAChangedStreamDoesNotOpen(f *testing.F) {
	f.Add([]byte("content"), uint16(0), uint16(0), []byte{})
	f.Add([]byte("content"), uint16(30), uint16(1), []byte("x"))
	f.Add([]byte("content"), uint16(190), uint16(1000), []byte{})
	f.Add([]byte{}, uint16(1000), uint16(0), []byte("more"))
	key := keyInMemory(f)
	f.Fuzz(func(t *testing.T, content []byte, at, removed uint16, inserted []byte) {
		whole, err := key.SealBytes("label", content)
		require.NoError(t, err)
		from := min(int(at), len(whole))
		stream := slices.Concat(whole[:from], inserted, whole[min(from+int(removed), len(whole)):])
		if opened, err := key.OpenBytes("label", stream); bytes.Equal(stream, whole) {
			require.NoError(t, err)
			require.Equal(t, string(content), string(opened))
		} else {
			require.True(t, errors.Is(err, ErrDamaged) || errors.Is(err, ErrWrongKey), "%v", err)
		}
	})
}

// age detects every change to a stream, so this test encrypts the fuzzer's input in place of the compressed content.
func FuzzWhatIsInsideOpensAsZstdDoes(f *testing.F) {
	const maxSize = 1 << 20
	encoder, err := zstd.NewWriter(nil)
	require.NoError(f, err)
	frame := encoder.EncodeAll(bytes.Repeat([]byte("content "), 100), nil)
	for _, seed := range [][]byte{
		frame, frame[:len(frame)-1], slices.Concat(frame, frame), slices.Concat(frame, frame[:2]), []byte("not zstd"),
	} {
		f.Add(seed)
	}
	key := keyInMemory(f)
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxSize))
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, compressed []byte) {
		want, wantErr := decoder.DecodeAll(compressed, nil)
		if errors.Is(wantErr, zstd.ErrDecoderSizeExceeded) || errors.Is(wantErr, zstd.ErrWindowSizeExceeded) {
			t.Skip("it is too large to compare")
		}
		var stream, got bytes.Buffer
		encrypted, err := age.Encrypt(&stream, key.identities[0].Recipient())
		require.NoError(t, err)
		_, err = encrypted.Write(compressed)
		require.NoError(t, errors.Join(err, encrypted.Close()))
		err = key.Open(&stream, func(r io.Reader) error {
			_, err := io.Copy(&got, r)
			return err
		})
		if wantErr != nil {
			require.ErrorIs(t, err, ErrDamaged)
		} else {
			require.NoError(t, err)
			require.Equal(t, string(want), got.String())
		}
	})
}
