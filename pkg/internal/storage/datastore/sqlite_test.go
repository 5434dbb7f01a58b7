package datastore

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAGetHasTheLatestOfAKey(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, source Source) {
		store := openStore(t, source)
		created := store.put(t, "/kept", []byte("old"))
		updated, _, _, err := store.backend.Update(t.Context(), "/kept", []byte("new"), created, minDeadline)
		require.NoError(t, err)
		store.put(t, "/deleted", []byte("gone"))
		require.NoError(t, store.Delete(t.Context(), "/deleted"))
		newest := store.put(t, "/kept/below", nil)

		for keysOnly, value := range map[bool]string{false: "new", true: ""} {
			revision, kv, err := store.backend.Get(t.Context(), "/kept", 0, keysOnly)
			require.NoError(t, err)
			require.Equal(t, []int64{newest, created, updated, minDeadline}, []int64{
				revision, kv.CreateRevision, kv.ModRevision, kv.Lease,
			})
			require.Equal(t, value, string(kv.Value))
			for _, key := range []string{"/deleted", "/never"} {
				revision, kv, err = store.backend.Get(t.Context(), key, 0, keysOnly)
				require.NoError(t, err)
				require.Nil(t, kv)
				require.Equal(t, newest, revision)
			}
		}
	})
}

func BenchmarkGet(b *testing.B) {
	store := openStore(b, emptyFile(b))
	for n := range 500 {
		store.put(b, fmt.Sprint("/key/", n), make([]byte, 500))
	}
	b.SetParallelism(32)
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if _, kv, err := (servedBackend{store.backend, store}).Get(b.Context(), "/key/250", 0, false); kv == nil {
				b.Error("there is no value:", err)
			}
		}
	})
}
