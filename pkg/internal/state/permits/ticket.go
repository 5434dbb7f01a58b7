package permits

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/state"
)

// timeBits is the room for a Unix time in milliseconds.
const timeBits = 43

// Ticket is a cluster's place among those that want a permit. The workspace with the fewest permits is first, and
// ties go to the longest waiter, so workspaces take turns. A spare comes after the workspaces that have no permit. This
// is the rule of semaphores.Fair, for several processes.
//
// A place is a lock on one byte of a file, whose offset sorts in that order. So the kernel answers in one call whether
// anyone is ahead, and the place of a process that dies is given up.
type Ticket struct {
	pool   Pool
	holder state.ID

	// file is nil while the Ticket has no place.
	file  *os.File
	place int64
	// workspaces caches the workspaces of the permits' holders.
	workspaces map[state.ID]string
}

// NewTicket returns a Ticket that has no place yet.
func (p Pool) NewTicket(holder state.ID) *Ticket { return &Ticket{pool: p, holder: holder} }

// TryAcquire takes a permit, or returns ErrExhausted if none is free, or the last one is reserved for an earlier
// Ticket. Either way, the Ticket has a place until Leave is called.
func (t *Ticket) TryAcquire() (release func(), err error) {
	p := t.pool
	if p.size == 0 {
		return p.TryAcquire(t.holder)
	}
	workspace := p.workspaceOf(t.holder) // it changes when a spare is claimed
	held, total := t.countHeld()
	rank := int64(2 * held[workspace])
	if workspace == "" {
		rank = 1
	}
	isFirst, err := t.takePlace(rank)
	if err != nil {
		return nil, err
	}

	delete(held, "")
	switch free := p.size - total; {
	case free > 1 || (free == 1 && isFirst):
		return p.takeOneOf(p.size, t.holder)
	case isFirst && rank == 0 && len(held) < p.size && total < p.size+p.extra:
		return p.takeOneOf(p.size+p.extra, t.holder)
	}
	return nil, ErrExhausted
}

// countHeld counts the permits that are held, by workspace and in all.
func (t *Ticket) countHeld() (held map[string]int, total int) {
	held, workspaces := map[string]int{}, map[state.ID]string{}
	for _, id := range t.pool.Holders() {
		if workspaces[id] = t.workspaces[id]; workspaces[id] == "" {
			workspaces[id] = t.pool.workspaceOf(id)
		}
		held[workspaces[id]]++
		total++
	}
	t.workspaces = workspaces
	return held, total
}

// takePlace moves the Ticket to the end of a rank, unless it has that rank already.
func (t *Ticket) takePlace(rank int64) (isFirst bool, err error) {
	if t.file == nil || t.place>>timeBits != rank {
		file, err := t.pool.open("tickets")
		if err != nil {
			return false, err
		}
		// The lock is shared, so that two Tickets can have the same place.
		lock := unix.Flock_t{Type: unix.F_RDLCK, Start: rank<<timeBits | time.Now().UnixMilli(), Len: 1}
		if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock); err != nil {
			return false, errors.Join(err, file.Close())
		}
		t.Leave()
		t.file, t.place = file, lock.Start
	}
	ahead := unix.Flock_t{Type: unix.F_WRLCK, Len: t.place}
	err = unix.FcntlFlock(t.file.Fd(), unix.F_OFD_GETLK, &ahead)
	return ahead.Type == unix.F_UNLCK, err
}

// Leave gives up the Ticket's place, if it has one.
func (t *Ticket) Leave() {
	if t.file != nil {
		t.file.Close()
		t.file = nil
	}
}
