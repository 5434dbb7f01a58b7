package policies

import (
	"maps"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
)

// holderSet knows the holders of one Resource: those that are listed, and those that have only a reservation.
type holderSet struct {
	lists []Holders
	// released is called when a reservation ends.
	released func()

	mu sync.Mutex
	// reservations holds, by name, the holders that Reserve has admitted and that lists may not have yet.
	reservations map[string]*Holder
}

// list returns the holders of one workspace, or of all if workspace is empty. It may include other workspaces' holders.
// It ends the reservations of those that the lists have now.
func (s *holderSet) list(workspace logicalcluster.Name) map[string]Holder {
	// The reservations are read first, because each ends only after its holder is listed.
	s.mu.Lock()
	reservations := maps.Clone(s.reservations)
	s.mu.Unlock()
	holders := map[string]Holder{}
	for _, list := range s.lists {
		maps.Copy(holders, list(workspace))
	}
	for name, reservation := range reservations {
		if _, listed := holders[name]; listed {
			s.release(name, reservation)
		}
		holders[name] = *reservation
	}
	return holders
}

func (s *holderSet) reserve(name string, reservation *Holder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reservations[name] = reservation
}

// release ends a reservation, unless a later one for the same holder has replaced it.
func (s *holderSet) release(name string, reservation *Holder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reservations[name] == reservation {
		delete(s.reservations, name)
		s.released()
	}
}
