package snapshot

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/storage/agestream"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// collect keeps a snapshot's entries.
func collect(all *[]datastore.Entry) func(Header, Entries) error {
	return func(_ Header, entries Entries) error {
		return entries(func(e datastore.Entry) error {
			e.Value = append([]byte{}, e.Value...)
			*all = append(*all, e)
			return nil
		})
	}
}

func allocatedBy(do func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	do()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// The input is a decrypted snapshot without its checksum, which no mutation would get right.
func FuzzASnapshotIsDamagedOrCanBeWrittenAgain(f *testing.F) {
	const start = "slipway snapshot 1\n" +
		`{"cluster":"abcdefghijklmnop","secretsKey":"AAAA","addons":[{"kind":"Service","name":"dns"}]}` + "\n"
	for _, seed := range []string{
		start + "\x00", start + "\x02/a\x00\x05value\x02/b\xac\x02\x00\x00", start + "\x02/a\x00\x05val",
		start + "\x82\x00/a\x00\x00\x00",
		start + string(binary.AppendUvarint(nil, maxField)), start + string(binary.AppendUvarint(nil, 1<<63)),
		"slipway snapshot 2\n", "slipway snapshot 0\n{}\n\x00", "slipway snapshot 1\n[]\n\x00", "",
	} {
		f.Add([]byte(seed))
	}
	key, err := agestream.ReadKey("testdata/format1/snapshot.key")
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, body []byte) {
		var (
			sum            = sha256.Sum256(body)
			plain          = slices.Concat(body, sum[:])
			entries, again []datastore.Entry
			err            error
		)
		allocated := allocatedBy(func() { err = parse(bytes.NewReader(plain), collect(&entries)) })
		require.Less(t, allocated, uint64(16<<20+1000*len(plain)), "a length is trusted before its bytes have arrived")
		if err != nil {
			require.True(t, errors.Is(err, agestream.ErrDamaged) || errors.Is(err, ErrNewer), "%v", err)
			return
		}
		require.Error(t, parse(bytes.NewReader(plain[:len(plain)-1]), collect(new([]datastore.Entry))))

		var stream bytes.Buffer
		require.NoError(t, Write(&stream, key, Header{}, func(put func(datastore.Entry) error) (err error) {
			for _, e := range entries {
				err = errors.Join(err, put(e))
			}
			return err
		}))
		require.NoError(t, Read(&stream, key, collect(&again)))
		require.Equal(t, entries, again)
	})
}

func FuzzAnEntryComesBackAsItWasWritten(f *testing.F) {
	f.Add("/registry/secrets/default/db", []byte("k8s\x00\n\xff"), int64(0), uint8(0))
	f.Add("\x00", []byte{}, int64(1<<63-1), uint8(0))
	f.Add("/large", []byte("seven.."), int64(3600), uint8(19))
	key, err := agestream.ReadKey("testdata/format1/snapshot.key")
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, name string, value []byte, ttl int64, doublings uint8) {
		for ; doublings > 0 && len(value) < 2<<20; doublings-- {
			value = slices.Concat(value, value)
		}
		want := []datastore.Entry{
			{Key: name, Value: append([]byte{}, value...), TTL: max(ttl, 0)}, {Key: "/next", Value: []byte("short")},
		}
		var stream bytes.Buffer
		err := Write(&stream, key, Header{}, func(put func(datastore.Entry) error) error {
			return errors.Join(put(want[0]), put(want[1]))
		})
		if name == "" {
			require.Error(t, err)
			return
		}
		var got []datastore.Entry
		require.NoError(t, errors.Join(err, Read(&stream, key, collect(&got))))
		require.Equal(t, want, got)
	})
}
