package state

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func openTemp(t *testing.T) Dir {
	t.Helper()
	dir, err := Open(t.TempDir())
	require.NoError(t, err)
	return dir
}

func TestANameIsUnboundOnlyByItsHolder(t *testing.T) {
	names := openTemp(t).Names()
	first, second := NewID(), NewID()
	require.NoError(t, names.Bind("dev", first))
	require.NoError(t, names.Bind("dev", second))
	require.NoError(t, names.Unbind("dev", first))
	holder, err := names.Resolve("dev")
	require.NoError(t, err)
	require.Equal(t, second, holder)

	require.NoError(t, names.Unbind("dev", second))
	_, err = names.Resolve("dev")
	require.ErrorIs(t, err, os.ErrNotExist)
	require.Error(t, names.Bind("../dev", first))
}

func TestANodePortHasOneHolder(t *testing.T) {
	ports := openTemp(t).NodePorts()
	first, second := NewID(), NewID()
	require.NoError(t, ports.Lease(30000, first))
	require.NoError(t, ports.Lease(30000, first))
	require.ErrorIs(t, ports.Lease(30000, second), os.ErrExist)
	require.NoError(t, ports.Lease(30001, second))

	require.NoError(t, ports.Release(first))
	leases, err := ports.List()
	require.NoError(t, err)
	require.Equal(t, map[uint16]ID{30001: second}, leases)
}

func TestABadSnapshotRecordHidesNoOther(t *testing.T) {
	store := openTemp(t).Snapshots()
	good, renamed, damaged := NewID(), NewID(), NewID()
	require.NoError(t, Write(store.RecordFile(good), &Snapshot{ID: good}))
	require.NoError(t, Write(store.RecordFile(renamed), &Snapshot{ID: "../other"}))
	require.NoError(t, os.WriteFile(store.RecordFile(damaged), []byte("{"), 0o600))

	records, unreadable := store.List()
	require.Equal(t, []*Snapshot{{ID: good}}, records)
	require.ErrorContains(t, unreadable, string(renamed))
	require.ErrorContains(t, unreadable, string(damaged))
}

func TestAHostReservesItsOwnNames(t *testing.T) {
	host := Host{PublicHost: "front.test", Domain: "k8s.test"}
	for name, want := range map[string]bool{
		"front.test": true, "k8s.test": true, "a.k8s.test": true, "a.localhost": true, "a." + DefaultDomain: true,
		"a.front.test": false, "myk8s.test": false, "other.test": false,
	} {
		require.Equal(t, want, host.IsReservedName(name), name)
	}
}
