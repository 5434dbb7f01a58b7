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

// What Check's errors wrap.
var (
	ErrLost            = errors.New("an acknowledged write is lost")
	ErrNotLinearizable = errors.New("the history is not linearizable")
	ErrWatch           = errors.New("a watch is wrong")
)

const searchTimeout = 5 * time.Minute

// Check returns the first fault of each kind.
func (h *History) Check() error {
	reads, happened := append(slices.Clone(h.Reads), h.Last), h.happened()
	changes := h.changes()
	return errors.Join(h.CheckLosses(), h.checkKeys(happened, reads), h.checkRevisions(changes, reads), h.checkWatches(changes))
}

// happened returns the writes that have, or may have. A value that nobody has seen was never there: the key would
// still have it, as only those who see it can change it. A deletion leaves no such trace.
func (h *History) happened() (writes []Write) {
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
			writes, replaced[w.From] = append(writes, w), true
		}
	}
	for _, w := range slices.SortedFunc(slices.Values(h.Writes), func(a, b Write) int { return cmp.Compare(a.Began, b.Began) }) {
		if w.Outcome == Unknown && w.To == Absent && !replaced[w.From] && h.Last.Values[w.Key] != w.From {
			writes, replaced[w.From] = append(writes, w), true
		}
	}
	return writes
}

// CheckLosses is the part of Check that wants each acknowledged value to be the last, or to have been replaced by one write.
func (h *History) CheckLosses() error {
	happened, successors := h.happened(), map[string]Write{}
	for _, w := range happened {
		if other, forks := successors[w.From]; forks && w.From != Absent {
			return fmt.Errorf("%w: both %s and %s have happened", ErrLost, other.Change, w.Change)
		}
		successors[w.From] = w
	}
	for _, w := range happened {
		if _, replaced := successors[w.To]; w.Outcome == Acknowledged && w.To != Absent && !replaced && h.Last.Values[w.Key] != w.To {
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

// checkKeys looks for an order of each key's operations.
func (h *History) checkKeys(happened []Write, reads []Read) error {
	byKey := map[string][]porcupine.Operation{}
	add := func(span Span, s step) {
		byKey[s.Key] = append(byKey[s.Key], porcupine.Operation{ClientId: span.Client, Input: s, Call: int64(span.Began), Return: int64(span.Ended)})
	}
	for _, w := range happened {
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

// changes returns all whose revisions are known, in their order. Two that share one stay two.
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

// checkRevisions is what holds across keys: revisions are one order, which follows time, and a list is of one of them.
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
		} else if w.Began > latest.Began {
			latest = w
		}
	}
	return checkLists(changes, reads)
}

// checkLists wants each list to have, or to lack, each key as it was at the list's revision.
func checkLists(changes []Change, reads []Read) error {
	made, replaced, byKey := map[string]int64{}, map[string]int64{}, map[string][]Change{}
	for _, c := range changes {
		made[c.To], replaced[c.From], byKey[c.Key] = c.Revision, c.Revision, append(byKey[c.Key], c)
	}
	for _, read := range reads {
		if read.Revision == 0 {
			continue
		}
		for key, value := range read.Values {
			if value == Absent {
				// The last change that is known may have been followed by one that is not.
				next, _ := slices.BinarySearchFunc(byKey[key], read.Revision+1, byRevision)
				if next == 0 {
					continue
				} else if last := byKey[key][next-1]; last.To != Absent && replaced[last.To] > read.Revision {
					return fmt.Errorf("%w: a list at %d lacks %s, which stayed until %d", ErrNotLinearizable, read.Revision, last, replaced[last.To])
				}
			} else if made[value] > read.Revision || (replaced[value] != 0 && replaced[value] <= read.Revision) {
				return fmt.Errorf("%w: a list at %d has %s as %q, which it was from %d to %d", ErrNotLinearizable, read.Revision, key, value, made[value], replaced[value])
			}
		}
	}
	return nil
}

func byRevision(c Change, revision int64) int { return cmp.Compare(c.Revision, revision) }

// checkWatches wants each to have every change that anybody knows of, once and in order, and none that nobody asked for.
func (h *History) checkWatches(changes []Change) error {
	asked := map[Change]bool{}
	for _, w := range h.Writes {
		if w.Outcome != Refused {
			asked[Change{Key: w.Key, From: w.From, To: w.To}] = true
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
			case !asked[Change{Key: event.Key, From: event.From, To: event.To}]:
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
