package fleet

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
)

var errClassFull = errors.New("the class has all its machines")

// ledger is the host's machines. It hands out copies. Only its cluster's fleet changes a machine.
type ledger struct {
	dir state.Dir
	// shared is nil on a lone host.
	shared *hosts.Records[state.Machine]

	mu sync.Mutex
	// owner is "" until the first machine. It is kept beside their files, so that a host that has lost those
	// destroys nothing.
	owner    string
	machines map[string]state.Machine
	// unreadable names the machines whose files cannot be read. They are left alone.
	unreadable map[string]bool
	// spared is nil unless the host has been restored from a backup.
	spared state.Spared
}

func openLedger(dir state.Dir) (*ledger, error) {
	l := &ledger{dir: dir, machines: map[string]state.Machine{}, unreadable: map[string]bool{}}
	if owner, err := state.Read[string](dir.MachineOwnerFile()); err == nil {
		l.owner = *owner
	} else if !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	if spared, err := state.Read[state.Spared](dir.SparedFile()); err == nil {
		l.spared = *spared
	} else if !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	ids, err := dir.MachineClusters()
	for _, id := range ids {
		machines, unreadable, err := dir.Machines(id)
		if err != nil {
			return nil, err
		}
		for _, m := range machines {
			l.machines[m.Name] = *m
		}
		for name, err := range unreadable {
			l.unreadable[name] = true
			slog.Error("leaving a machine alone", "machine", name, "error", err)
		}
	}
	return l, err
}

func (l *ledger) ownerName() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.owner
}

// where returns copies of the machines that match, oldest first.
func (l *ledger) where(willDo func(*state.Machine) bool) (found []*state.Machine) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range l.machines {
		if willDo(&m) {
			found = append(found, &m)
		}
	}
	slices.SortFunc(found, func(a, b *state.Machine) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name))
	})
	return found
}

func (l *ledger) all() []*state.Machine {
	return l.where(func(*state.Machine) bool { return true })
}

// accountsFor reports whether a machine of this name should exist, and with this id if one is given.
func (l *ledger) accountsFor(name, id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	m, listed := l.machines[name]
	return l.unreadable[name] || (listed && m.Phase != v1alpha1.ClaimFailed && (id == "" || m.ID == "" || m.ID == id))
}

// spare takes out of a class's unknown machines those that are newer than the host's backup.
func (l *ledger) spare(class string, unknown []driver.Machine) ([]driver.Machine, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, looked := l.spared[class]; l.spared != nil && !looked {
		next := maps.Clone(l.spared)
		next[class] = []string{}
		for _, m := range unknown {
			slog.Warn("leaving a machine alone that is newer than the backup: destroy it once nobody needs it", "class", class, "machine", m.Name, "id", m.ID)
			next[class] = append(next[class], m.Name)
		}
		if err := state.Write(l.dir.SparedFile(), &next); err != nil {
			return nil, err
		}
		l.spared = next
	}
	return slices.DeleteFunc(unknown, func(m driver.Machine) bool { return slices.Contains(l.spared[class], m.Name) }), nil
}

// add enters a new machine, if its class has fewer than most.
func (l *ledger) add(m *state.Machine, most int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, other := range l.machines {
		if other.Class == m.Class && other.Phase != v1alpha1.ClaimFailed {
			most--
		}
	}
	if most <= 0 {
		return errClassFull
	}
	if l.owner == "" {
		owner := string(state.NewID())
		if err := state.Write(l.dir.MachineOwnerFile(), &owner); err != nil {
			return err
		}
		l.owner = owner
	}
	if err := l.share(m); err != nil {
		return err
	} else if err := l.dir.SaveMachine(m); err != nil {
		return err
	}
	l.machines[m.Name] = *m
	return nil
}

// save goes on after a failure, so that machines are destroyed on a full disk too. An older file does no
// harm: each step can be taken again.
func (l *ledger) save(m *state.Machine) {
	if err := l.dir.SaveMachine(m); err != nil {
		logFor(m).Error("save a machine", "error", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.share(m); err != nil {
		logFor(m).Error("share a machine's record", "error", err)
	}
	l.machines[m.Name] = *m
}

func (l *ledger) remove(m *state.Machine) {
	if err := l.dir.RemoveMachine(m); err != nil {
		logFor(m).Error("forget a machine", "error", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.shared != nil {
		if err := l.shared.Delete(m.Name); err != nil { // it is destroyed again, and so removed, when it is next heard of
			logFor(m).Error("forget a machine's shared record", "error", err)
		}
	}
	delete(l.machines, m.Name)
}
