// Package machines keeps the records of a host's machines, and calls the drivers that create and destroy them.
//
// A machine has a record from before its driver is asked to create it until after it has been destroyed. The garbage
// collector destroys each machine that a driver lists and that has no record. So no machine leaks, wherever the
// provider is killed.
//
// With several hosts, each has every machine's record. A machine keeps the owner that its driver was first given, so
// only the host that created it collects it as garbage.
package machines

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/process/semaphores"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
)

// ErrClassFull means that a class has as many machines as its operator allows.
var ErrClassFull = errors.New("the class has all its machines")

// Store holds the machines' records, and hands out copies. Only the worker of its Cluster may change a record.
type Store struct {
	// Shared is nil on a single host. It must be set before the Store is used. Its writes wait for kcp.
	Shared hosts.Records[state.Machine]

	files state.MachineStore
	// unreadable names the machines whose files cannot be read. They are left alone.
	unreadable map[string]bool
	// writeLocks orders the changes to one machine's file, shared record and entry in records. It is taken before mu.
	writeLocks semaphores.Locks

	// mu serves the whole host, so it is never held during a request to kcp.
	mu sync.Mutex
	// owner is the driver.Request.Owner of this host, or "" before its first machine. It is stored beside the records,
	// so that a host that has lost them destroys nothing.
	owner   string
	records map[string]state.Machine
	// adding counts, for each class, the machines that Add has reserved capacity for and is still writing.
	adding map[string]int
	// untracked is nil unless the host has been restored from a backup.
	untracked state.UntrackedMachines
}

// Open reads a host's records.
func Open(files state.MachineStore) (s *Store, err error) {
	s = &Store{
		files: files, records: map[string]state.Machine{}, adding: map[string]int{}, unreadable: map[string]bool{},
	}
	if s.owner, err = state.ReadOrZero[string](files.OwnerFile()); err != nil {
		return nil, err
	}
	if s.untracked, err = state.ReadOrZero[state.UntrackedMachines](files.UntrackedFile()); err != nil {
		return nil, err
	}
	ids, err := files.Clusters()
	for _, id := range ids {
		records, unreadable, err := files.List(id)
		if err != nil {
			return nil, err
		}
		for _, m := range records {
			s.records[m.Name] = *m
		}
		for name, err := range unreadable {
			s.unreadable[name] = true
			slog.Error("ignoring a machine whose record cannot be read", "machine", name, "error", err)
		}
	}
	return s, err
}

// Exists is false for a machine that has been destroyed, and whose record only shows its failure.
func Exists(m *state.Machine) bool { return m.Phase != v1alpha1.ClaimFailed }

// Logger returns a logger that names a machine and its Cluster.
func Logger(m *state.Machine) *slog.Logger { return slog.With(m.Owner.LogAttr(), "machine", m.Name) }

func (s *Store) driverOwner() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.owner
}

// List returns the records that match, oldest first. match must not call the Store.
func (s *Store) List(match func(*state.Machine) bool) (found []*state.Machine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.records {
		if match(&m) {
			found = append(found, &m)
		}
	}
	slices.SortFunc(found, func(a, b *state.Machine) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name))
	})
	return found
}

// All returns every record, oldest first.
func (s *Store) All() []*state.Machine { return s.List(func(*state.Machine) bool { return true }) }

// Tracks reports whether a machine of this name should exist. If id is not empty, the machine's record also has to have
// that id, or no id yet.
func (s *Store) Tracks(name, id string) bool {
	m, found := s.get(name)
	sameID := id == "" || m.ID == "" || m.ID == id
	return s.unreadable[name] || (found && Exists(&m) && sameID)
}

// Add stores a new machine's record. It returns ErrClassFull if the machine's class has limit machines already.
func (s *Store) Add(m *state.Machine, limit int) error {
	defer s.writeLocks.Lock(m.Name)()
	if err := s.reserve(m, limit); err != nil {
		return err
	}
	err := s.share(m)
	if err == nil {
		err = s.files.Save(m)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.adding[m.Class]--
	if err == nil {
		s.records[m.Name] = *m
	}
	return err
}

// reserve counts a machine towards its class's limit, and gives the host its owner name if it has none yet.
func (s *Store) reserve(m *state.Machine, limit int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, other := range s.records {
		if other.Class == m.Class && Exists(&other) {
			limit--
		}
	}
	if s.adding[m.Class] >= limit {
		return ErrClassFull
	}
	if s.owner == "" {
		owner := string(state.NewID())
		if err := state.Write(s.files.OwnerFile(), &owner); err != nil {
			return err
		}
		s.owner = owner
	}
	s.adding[m.Class]++
	return nil
}

// Save replaces a record. It only logs a failure, so that machines are destroyed on a full disk too. An older file does
// no harm, because each step can be repeated.
func (s *Store) Save(m *state.Machine) {
	defer s.writeLocks.Lock(m.Name)()
	if err := errors.Join(s.files.Save(m), s.share(m)); err != nil {
		Logger(m).Error("save a machine's record", "error", err)
	}
	s.set(m)
}

// Remove removes a record. It only logs a failure: the machine is destroyed again when its record is next read.
func (s *Store) Remove(m *state.Machine) {
	defer s.writeLocks.Lock(m.Name)()
	err := s.files.Remove(m)
	if s.Shared != nil {
		err = errors.Join(err, s.Shared.Delete(m.Name))
	}
	if err != nil {
		Logger(m).Error("remove a machine's record", "error", err)
	}
	s.unset(m.Name)
}

// Sync makes this host's record of a machine match the shared one. It returns the record, or nil if nothing has
// changed.
//
// If there is no shared record, either another host has destroyed the machine, or kcp has lost the record. So a machine
// that this host would otherwise collect as garbage is shared again, and any other is forgotten.
func (s *Store) Sync(name string) (*state.Machine, error) {
	defer s.writeLocks.Lock(name)()
	m, version := s.Shared.Get(name)
	if m == nil {
		local, found := s.get(name)
		if !found || version != "" {
			return nil, nil
		}
		m = &local
		wanted := m.DriverOwner == s.driverOwner() && m.Phase != v1alpha1.ClaimDeleting && Exists(m)
		if m.DriverOwner != "" && !wanted {
			s.unset(name)
			return m, s.files.Remove(m)
		}
		if err := s.share(m); err != nil {
			return nil, err
		}
	}
	s.set(m)
	return m, s.files.Save(m)
}

// share writes a machine's shared record. The caller holds the machine's lock in writeLocks.
func (s *Store) share(m *state.Machine) error {
	if s.Shared == nil {
		return nil
	}
	m.DriverOwner = cmp.Or(m.DriverOwner, s.driverOwner())
	_, version := s.Shared.Get(m.Name)
	return s.Shared.Put(m.Name, m, version)
}

func (s *Store) get(name string) (m state.Machine, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m, found = s.records[name]
	return m, found
}

func (s *Store) set(m *state.Machine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records[m.Name] = *m
}

func (s *Store) unset(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.records, name)
}

// exemptAfterRestore returns the names of a class's machines that the garbage collector has to leave alone. unknown are
// the machines that have no record now. Those in the first list after a host has been restored are newer than its
// backup, and have not leaked.
func (s *Store) exemptAfterRestore(class string, unknown []driver.Machine) (names []string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if names, listedBefore := s.untracked[class]; listedBefore || s.untracked == nil {
		return names, nil
	}
	names = []string{}
	for _, m := range unknown {
		slog.Warn("keeping a machine that is newer than the backup: destroy it once nobody needs it",
			"class", class, "machine", m.Name, "id", m.ID)
		names = append(names, m.Name)
	}
	next := maps.Clone(s.untracked)
	next[class] = names
	if err := state.Write(s.files.UntrackedFile(), &next); err != nil {
		return nil, err
	}
	s.untracked = next
	return names, nil
}
