package nodepools

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/state"
)

// slowRecords holds each write of the machine "slow" until it is given that write's outcome.
type slowRecords struct {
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

func slowLedger(t *testing.T) (*ledger, slowRecords) {
	dir, err := state.Open(t.TempDir())
	require.NoError(t, err)
	l, err := openLedger(dir)
	require.NoError(t, err)
	records := slowRecords{make(chan struct{}), make(chan error)}
	l.shared = records
	return l, records
}

func machineNamed(name string) *state.Machine { return &state.Machine{Name: name, Cluster: "cluster"} }

func TestASlowWriteToKCPHoldsUpNoOtherMachine(t *testing.T) {
	for name, write := range map[string]func(*ledger){
		"add":    func(l *ledger) { _ = l.add(machineNamed("slow"), 9) },
		"save":   func(l *ledger) { l.save(machineNamed("slow")) },
		"remove": func(l *ledger) { l.remove(machineNamed("slow")) },
		"follow": func(l *ledger) {
			l.machines["slow"] = *machineNamed("slow")
			_, _ = l.follow("slow")
		},
	} {
		t.Run(name, func(t *testing.T) {
			l, records := slowLedger(t)
			written, added := make(chan struct{}), make(chan error, 1)
			go func() {
				defer close(written)
				write(l)
			}()
			<-records.began
			go func() {
				l.all()
				added <- l.add(machineNamed("other"), 9)
			}()
			select {
			case err := <-added:
				require.NoError(t, err)
			case <-time.After(10 * time.Second):
				t.Error("the ledger is locked")
			}
			records.outcome <- nil
			<-written
		})
	}
}

func TestAMachineThatIsBeingAddedTakesItsClasssRoom(t *testing.T) {
	l, records := slowLedger(t)
	added := make(chan error)
	go func() { added <- l.add(machineNamed("slow"), 1) }()
	<-records.began
	require.ErrorIs(t, l.add(machineNamed("other"), 1), errClassFull)

	records.outcome <- errors.New("kcp is away")
	require.Error(t, <-added)
	require.Empty(t, l.all())
	require.NoError(t, l.add(machineNamed("other"), 1))
}
