package nodepools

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
	"slipway.dev/slipway/pkg/provider/internal/keylock"
)

var errClassFull = errors.New("the class has all its machines")

// sharedMachines are the records that all hosts share. Put and Delete wait for kcp.
type sharedMachines interface {
	Get(name string) (m *state.Machine, version string)
	Put(name string, m *state.Machine, version string) error
	Delete(name string) error
}

// ledger is the host's machines. It hands out copies. Only its cluster's fleet changes a machine.
type ledger struct {
	dir state.Dir
	// shared is nil on a lone host.
	shared sharedMachines
	// writes orders the changes to one machine's file, shared record and entry in machines. It is taken before mu.
	writes keylock.Locks

	// mu is the whole host's, so it is never held during a request to kcp.
	mu sync.Mutex
	// owner is "" until the first machine. It is kept beside their files, so that a host that has lost those
	// destroys nothing.
	owner    string
	machines map[string]state.Machine
	// adding holds the class of each machine that add has found room for, and is still writing.
	adding map[string]string
	// unreadable names the machines whose files cannot be read. They are left alone.
	unreadable map[string]bool
	// spared is nil unless the host has been restored from a backup.
	spared state.UntrackedMachines
}

func openLedger(dir state.Dir) (*ledger, error) {
	l := &ledger{
		dir: dir, machines: map[string]state.Machine{}, adding: map[string]string{}, unreadable: map[string]bool{},
	}
	if owner, err := state.Read[string](dir.Machines().OwnerFile()); err == nil {
		l.owner = *owner
	} else if !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	if spared, err := state.Read[state.UntrackedMachines](dir.Machines().UntrackedFile()); err == nil {
		l.spared = *spared
	} else if !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	ids, err := dir.Machines().Clusters()
	for _, id := range ids {
		machines, unreadable, err := dir.Machines().List(id)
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
		if err := state.Write(l.dir.Machines().UntrackedFile(), &next); err != nil {
			return nil, err
		}
		l.spared = next
	}
	return slices.DeleteFunc(unknown, func(m driver.Machine) bool { return slices.Contains(l.spared[class], m.Name) }), nil
}

// add enters a new machine, if its class has fewer than most.
func (l *ledger) add(m *state.Machine, most int) error {
	defer l.writes.Lock(m.Name)()
	if err := l.reserve(m, most); err != nil {
		return err
	}
	err := l.share(m)
	if err == nil {
		err = l.dir.Machines().Save(m)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.adding, m.Name)
	if err == nil {
		l.machines[m.Name] = *m
	}
	return err
}

// reserve takes room in a machine's class.
func (l *ledger) reserve(m *state.Machine, most int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, other := range l.machines {
		if other.Class == m.Class && exists(&other) {
			most--
		}
	}
	for _, class := range l.adding {
		if class == m.Class {
			most--
		}
	}
	if most <= 0 {
		return errClassFull
	}
	if l.owner == "" {
		owner := string(state.NewID())
		if err := state.Write(l.dir.Machines().OwnerFile(), &owner); err != nil {
			return err
		}
		l.owner = owner
	}
	l.adding[m.Name] = m.Class
	return nil
}

// save goes on after a failure, so that machines are destroyed on a full disk too. An older file does no
// harm: each step can be taken again.
func (l *ledger) save(m *state.Machine) {
	defer l.writes.Lock(m.Name)()
	if err := l.dir.Machines().Save(m); err != nil {
		logFor(m).Error("save a machine", "error", err)
	}
	if err := l.share(m); err != nil {
		logFor(m).Error("share a machine's record", "error", err)
	}
	l.set(m)
}

func (l *ledger) remove(m *state.Machine) {
	defer l.writes.Lock(m.Name)()
	if err := l.dir.Machines().Remove(m); err != nil {
		logFor(m).Error("forget a machine", "error", err)
	}
	if l.shared != nil {
		if err := l.shared.Delete(m.Name); err != nil { // it is destroyed again, and so removed, when it is next heard of
			logFor(m).Error("forget a machine's shared record", "error", err)
		}
	}
	l.unset(m.Name)
}

func (l *ledger) get(name string) (m state.Machine, listed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	m, listed = l.machines[name]
	return m, listed
}

func (l *ledger) set(m *state.Machine) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.machines[m.Name] = *m
}

func (l *ledger) unset(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.machines, name)
}
