package history

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// Check's errors wrap these.
var (
	ErrLost            = errors.New("an acknowledged write is lost")
	ErrNotLinearizable = errors.New("the history is not linearizable")
	ErrWatch           = errors.New("a watch is wrong")
)

const searchTimeout = 5 * time.Minute

// Check returns the first fault of each kind.
func (h *History) Check() error {
	reads, applied := append(slices.Clone(h.Reads), h.Last), h.applied()
	changes := h.changes()
	return errors.Join(h.CheckLosses(), h.checkKeys(applied, reads), h.checkRevisions(changes, reads),
		h.checkWatches(changes))
}

// applied returns the writes that have been applied, or may have been. A value that no client has seen was never
// stored: only a client that sees a value can replace it, so the key would still have it. A deletion leaves no such
// trace.
func (h *History) applied() (writes []Write) {
	seen, replaced := map[string]bool{}, map[string]bool{}
	for _, read := range append(slices.Clone(h.Reads), h.Last) {
		for value := range maps.Values(read.Values) {
			seen[value] = true
		}
	}
	for _, watch := range h.Watches {
		for _, event := range watch.Events {
			seen[event.To] = true
		}
	}
	for _, w := range h.Writes {
		if w.Outcome == Acknowledged || (w.Outcome == Unknown && w.To != Absent && seen[w.To]) {
			writes = append(writes, w)
			replaced[w.From] = true
		}
	}
	for _, w := range slices.SortedFunc(slices.Values(h.Writes), func(a, b Write) int {
		return cmp.Compare(a.Began, b.Began)
	}) {
		if w.Outcome == Unknown && w.To == Absent && !replaced[w.From] && h.Last.Values[w.Key] != w.From {
			writes = append(writes, w)
			replaced[w.From] = true
		}
	}
	return writes
}

// CheckLosses is the part of Check that requires each acknowledged value to be the last, or to have been replaced by
// exactly one write.
func (h *History) CheckLosses() error {
	applied, successors := h.applied(), map[string]Write{}
	for _, w := range applied {
		if other, forks := successors[w.From]; forks && w.From != Absent {
			return fmt.Errorf("%w: both %s and %s have happened", ErrLost, other.Change, w.Change)
		}
		successors[w.From] = w
	}
	for _, w := range applied {
		_, replaced := successors[w.To]
		accountedFor := w.To == Absent || replaced || h.Last.Values[w.Key] == w.To
		if w.Outcome == Acknowledged && !accountedFor {
			return fmt.Errorf("%w: %s, after %s", ErrLost, w.Change, w.Ended)
		}
	}
	return nil
}

// step is an operation on one key, for porcupine. A read is a change to the same value.
type step struct {
	Change
	refused bool
}

var register = porcupine.Model{
	Init: func() any { return Absent },
	Step: func(value, input, _ any) (bool, any) {
		s := input.(step)
		if s.refused {
			return value != s.From, value
		}
		return value == s.From, s.To
	},
}

// checkKeys searches for a linearization of each key's operations.
func (h *History) checkKeys(applied []Write, reads []Read) error {
	byKey := map[string][]porcupine.Operation{}
	add := func(span Span, s step) {
		byKey[s.Key] = append(byKey[s.Key],
			porcupine.Operation{ClientId: span.Client, Input: s, Call: int64(span.Began), Return: int64(span.Ended)})
	}
	for _, w := range applied {
		if w.Outcome == Unknown {
			w.Ended = math.MaxInt64
		}
		add(w.Span, step{Change: w.Change})
	}
	for _, w := range h.Writes {
		if w.Outcome == Refused {
			add(w.Span, step{w.Change, true})
		}
	}
	for _, read := range reads {
		for key, value := range read.Values {
			add(read.Span, step{Change: Change{Key: key, From: value, To: value}})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		if result := porcupine.CheckOperationsTimeout(register, byKey[key], searchTimeout); result != porcupine.Ok {
			return fmt.Errorf("%w: the %d operations on %s are %s", ErrNotLinearizable, len(byKey[key]), key, result)
		}
	}
	return nil
}

// changes returns the changes whose revisions are known, in that order. Two changes with the same revision are both
// kept.
func (h *History) changes() []Change {
	known := map[Change]bool{}
	for _, w := range h.Writes {
		if w.Outcome == Acknowledged && w.Revision != 0 {
			known[w.Change] = true
		}
	}
	for _, watch := range h.Watches {
		for _, event := range watch.Events {
			known[event] = true
		}
	}
	return slices.SortedFunc(maps.Keys(known), func(a, b Change) int { return cmp.Compare(a.Revision, b.Revision) })
}

// checkRevisions checks what holds across keys: revisions form one order that follows time, and each list is a view of
// one revision.
func (h *History) checkRevisions(changes []Change, reads []Read) error {
	for i := 1; i < len(changes); i++ {
		if changes[i-1].Revision == changes[i].Revision {
			return fmt.Errorf("%w: %s, and %s", ErrNotLinearizable, changes[i-1], changes[i])
		}
	}
	writes := slices.DeleteFunc(slices.Clone(h.Writes), func(w Write) bool { return w.Revision == 0 })
	slices.SortFunc(writes, func(a, b Write) int { return cmp.Compare(a.Revision, b.Revision) })
	var latest Write
	for _, w := range writes {
		if w.Ended < latest.Began {
			return fmt.Errorf("%w: %s had ended before %s began", ErrNotLinearizable, w.Change, latest.Change)
		}
		if w.Began > latest.Began {
			latest = w
		}
	}
	return checkLists(changes, reads)
}

// checkLists requires each list to show each key as it was at the list's revision.
func checkLists(changes []Change, reads []Read) error {
	made, replaced, byKey := map[string]int64{}, map[string]int64{}, map[string][]Change{}
	for _, c := range changes {
		made[c.To] = c.Revision
		replaced[c.From] = c.Revision
		byKey[c.Key] = append(byKey[c.Key], c)
	}
	for _, read := range reads {
		if read.Revision == 0 {
			continue
		}
		for key, value := range read.Values {
			if value != Absent {
				if made[value] > read.Revision || (replaced[value] != 0 && replaced[value] <= read.Revision) {
					return fmt.Errorf("%w: a list at %d has %s as %q, which it was from %d to %d",
						ErrNotLinearizable, read.Revision, key, value, made[value], replaced[value])
				}
				continue
			}

			// The last known change may have been followed by an unknown one.
			next, _ := slices.BinarySearchFunc(byKey[key], read.Revision+1, byRevision)
			if next == 0 {
				continue
			}
			if last := byKey[key][next-1]; last.To != Absent && replaced[last.To] > read.Revision {
				return fmt.Errorf("%w: a list at %d lacks %s, which stayed until %d",
					ErrNotLinearizable, read.Revision, last, replaced[last.To])
			}
		}
	}
	return nil
}

func byRevision(c Change, revision int64) int { return cmp.Compare(c.Revision, revision) }

// checkWatches requires each watch to have every known change, once and in order, and no change that no client
// requested.
func (h *History) checkWatches(changes []Change) error {
	requested := map[Change]bool{}
	for _, w := range h.Writes {
		if w.Outcome != Refused {
			requested[Change{Key: w.Key, From: w.From, To: w.To}] = true
		}
	}
	for _, watch := range h.Watches {
		values, at := maps.Clone(watch.From.Values), watch.From.Revision
		next, _ := slices.BinarySearchFunc(changes, at+1, byRevision)
		for _, event := range watch.Events {
			switch {
			case event.Revision <= at:
				return fmt.Errorf("%w: it repeats or reorders %s, after %d", ErrWatch, event, at)
			case changes[next] != event:
				return fmt.Errorf("%w: it skips %s", ErrWatch, changes[next])
			case values[event.Key] != event.From:
				return fmt.Errorf("%w: it skips from %q to %s", ErrWatch, values[event.Key], event)
			case !requested[Change{Key: event.Key, From: event.From, To: event.To}]:
				return fmt.Errorf("%w: it has %s, which was refused or never sent", ErrWatch, event)
			}
			values[event.Key], at = event.To, event.Revision
			next++
		}
		if next < len(changes) && changes[next].Revision <= watch.Until {
			return fmt.Errorf("%w: its bookmark at %d skips %s", ErrWatch, watch.Until, changes[next])
		}
	}
	return nil
}
