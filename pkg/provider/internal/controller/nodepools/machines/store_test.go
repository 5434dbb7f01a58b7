package machines

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
)

// slowRecords holds each write of the machine "slow" until it is given that write's outcome.
type slowRecords struct {
	hosts.Records[state.Machine]
	began   chan struct{}
	outcome chan error
}

func (slowRecords) Get(string) (*state.Machine, string) { return nil, "" }

func (s slowRecords) Put(name string, _ *state.Machine, _ string) error { return s.Delete(name) }

func (s slowRecords) Delete(name string) error {
	if name != "slow" {
		return nil
	}
	s.began <- struct{}{}
	return <-s.outcome
}

func slowStore(t *testing.T) (*Store, slowRecords) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	store, err := Open(dir.Machines())
	require.NoError(t, err)
	records := slowRecords{began: make(chan struct{}), outcome: make(chan error)}
	store.Shared = records
	return store, records
}

func machineNamed(name string) *state.Machine { return &state.Machine{Name: name, Cluster: "cluster"} }

func TestASlowWriteToKCPBlocksNoOtherMachine(t *testing.T) {
	for name, write := range map[string]func(*Store){
		"add":    func(store *Store) { _ = store.Add(machineNamed("slow"), 9) },
		"save":   func(store *Store) { store.Save(machineNamed("slow")) },
		"remove": func(store *Store) { store.Remove(machineNamed("slow")) },
		"sync": func(store *Store) {
			store.records["slow"] = *machineNamed("slow")
			_, _ = store.Sync("slow")
		},
	} {
		t.Run(name, func(t *testing.T) {
			store, records := slowStore(t)
			written, added := make(chan struct{}), make(chan error, 1)
			go func() {
				defer close(written)
				write(store)
			}()
			<-records.began
			go func() {
				store.All()
				added <- store.Add(machineNamed("other"), 9)
			}()
			select {
			case err := <-added:
				require.NoError(t, err)
			case <-time.After(10 * time.Second):
				t.Error("the store is locked")
			}
			records.outcome <- nil
			<-written
		})
	}
}

func TestAMachineThatIsBeingAddedCountsTowardsItsClass(t *testing.T) {
	store, records := slowStore(t)
	added := make(chan error)
	go func() { added <- store.Add(machineNamed("slow"), 1) }()
	<-records.began
	require.ErrorIs(t, store.Add(machineNamed("other"), 1), ErrClassFull)

	records.outcome <- errors.New("kcp is away")
	require.Error(t, <-added)
	require.Empty(t, store.All())
	require.NoError(t, store.Add(machineNamed("other"), 1))
}

// mapRecords are shared records in a map.
type mapRecords struct {
	hosts.Records[state.Machine]
	records map[string]*state.Machine
}

func (r mapRecords) Get(name string) (*state.Machine, string) { return r.records[name], "" }

func (r mapRecords) Put(name string, m *state.Machine, _ string) error {
	r.records[name] = m
	return nil
}

func TestWhatBecomesOfAMachineWithNoSharedRecord(t *testing.T) {
	for name, c := range map[string]struct {
		driverOwner string
		phase       v1alpha1.ClaimPhase
		kept        bool
	}{
		"it was never shared":        {"", v1alpha1.ClaimDeleting, true},
		"this host created it":       {"this", v1alpha1.ClaimReady, true},
		"it was being destroyed":     {"this", v1alpha1.ClaimDeleting, false},
		"it had failed":              {"this", v1alpha1.ClaimFailed, false},
		"another host has destroyed": {"other", v1alpha1.ClaimReady, false},
	} {
		store, _ := slowStore(t)
		shared := mapRecords{records: map[string]*state.Machine{}}
		store.Shared, store.owner = shared, "this"
		store.set(&state.Machine{Name: "m", Cluster: "cluster", DriverOwner: c.driverOwner, Phase: c.phase})
		_, err := store.Sync("m")
		require.NoError(t, err, name)
		require.Equal(t, c.kept, len(store.All()) == 1, name)
		require.Equal(t, c.kept, shared.records["m"] != nil, name)
	}
}
