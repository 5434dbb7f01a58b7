package nodepools

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/nodes/driver"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/trigger"
)

// A class is listed a moment after anything has gone wrong in it, and from then on less and less often.
const firstSweep, lastSweep = 2 * time.Second, 5 * time.Minute

// sweeper compares what one class's driver has with the ledger.
type sweeper struct {
	*Controller
	class Class
	due   trigger.Trigger
	// last holds the last two lists that succeeded.
	last atomic.Pointer[[2]listing]
}

type listing struct {
	began    time.Time
	owner    string
	machines []driver.Machine
}

func (s *sweeper) run(ctx context.Context) {
	for pause := firstSweep; ; pause = min(2*pause, lastSweep) {
		if err := s.sweep(ctx); err != nil && ctx.Err() == nil {
			slog.Error("look for machines that nobody has", "class", s.class.Name, "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.due:
			pause = firstSweep / 2
		case <-time.After(pause):
		}
	}
}

func (s *sweeper) request(name, id string) driver.Request {
	return driver.Request{Owner: s.ledger.ownerName(), Class: s.class.Name, Name: name, ID: id}
}

func (s *sweeper) sweep(ctx context.Context) (err error) {
	if s.ledger.ownerName() == "" {
		return nil
	}
	now := listing{began: time.Now(), owner: s.ledger.ownerName()}
	if now.machines, err = s.class.Machines.List(ctx, s.request("", "")); err != nil {
		return err
	}
	s.last.Store(&[2]listing{cmp.Or(s.last.Load(), &[2]listing{})[1], now})
	for _, m := range s.ledger.where(s.lacks) {
		s.nudge(keyOf(m), false)
	}
	// The ledger is read after the list, and a machine is in it before it exists.
	unknown, err := s.ledger.spare(s.class.Name, slices.DeleteFunc(slices.Clone(now.machines), func(m driver.Machine) bool { return s.ledger.accountsFor(m.Name, m.ID) }))
	for _, m := range unknown {
		slog.Warn("destroying a machine that nobody has", "class", s.class.Name, "machine", m.Name, "id", m.ID)
		err = errors.Join(err, s.class.Machines.Destroy(ctx, s.request(m.Name, m.ID)))
	}
	return err
}

// listLag is how long a cloud may take to list what it has made.
const listLag = 30 * time.Second

// lacks reports whether the last two lists should have held a machine, and did not.
func (s *sweeper) lacks(m *state.Machine) bool {
	last, since := s.last.Load(), m.Since
	if m.Phase == v1alpha1.ClaimJoining {
		since = since.Add(listLag)
	}
	return last != nil && m.Class == s.class.Name && (m.DriverOwner == "" || m.DriverOwner == last[1].owner) && m.ID != "" && last[0].began.After(since) &&
		!slices.ContainsFunc(slices.Concat(last[0].machines, last[1].machines), func(listed driver.Machine) bool { return listed.ID == m.ID })
}

// destroy finds a machine by its name if its id was never heard.
func (s *sweeper) destroy(ctx context.Context, m state.Machine) error {
	request := func(name, id string) driver.Request {
		r := s.request(name, id)
		r.Owner = cmp.Or(m.DriverOwner, r.Owner)
		return r
	}
	if m.ID != "" {
		return s.class.Machines.Destroy(ctx, request(m.Name, m.ID))
	}
	defer s.due.Fire() // it may still turn up
	all, err := s.class.Machines.List(ctx, request("", ""))
	for _, listed := range all {
		if listed.Name == m.Name {
			err = errors.Join(err, s.class.Machines.Destroy(ctx, request(m.Name, listed.ID)))
		}
	}
	return err
}
