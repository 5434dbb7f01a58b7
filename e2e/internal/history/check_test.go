package history

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// validHistory has a write of each outcome. Of the unknown writes, one was applied late, one never, and one is a
// deletion.
func validHistory() *History {
	span := func(began, ended time.Duration) Span { return Span{Began: began, Ended: ended} }
	list := func(at time.Duration, revision int64, a, b string) Read {
		return Read{span(at, at+1), map[string]string{"a": a, "b": b}, revision}
	}
	events := []Change{{"a", Absent, "1", 11}, {"b", Absent, "2", 12}, {"a", "1", "3", 13}, {"a", "3", "5", 14},
		{"b", "2", Absent, 15}, {"a", "5", "7", 16}}
	return &History{
		Writes: []Write{
			{span(10, 11), events[0], Acknowledged},
			{span(20, 21), events[1], Acknowledged},
			{span(30, 31), events[2], Acknowledged},
			{span(30, 32), Change{"a", "1", "4", 0}, Refused},
			{span(40, 41), Change{"a", "3", "5", 0}, Unknown},
			{span(40, 41), Change{"a", "3", "6", 0}, Unknown},
			{span(60, 61), Change{"b", "2", Absent, 0}, Unknown},
			{span(70, 71), events[5], Acknowledged},
		},
		Reads: []Read{list(25, 12, "1", "2"), list(45, 13, "3", "2"), list(50, 14, "5", "2")},
		Watches: []Watch{{list(0, 10, Absent, Absent), slices.Clone(events), 16},
			{list(45, 13, "3", "2"), slices.Clone(events[3:]), 20}},
		Last: list(80, 20, "7", Absent),
	}
}

func TestEachPlantedFaultIsFound(t *testing.T) {
	require.NoError(t, validHistory().Check())
	for _, c := range []struct {
		name  string
		want  error
		plant func(*History)
	}{
		{"the last write is lost", ErrLost, func(h *History) { h.Last.Values["a"] = "5" }},
		{"a lost write is built over", ErrLost, func(h *History) { h.Writes[3].Outcome = Acknowledged }},
		{"a key vanishes", ErrLost, func(h *History) { h.Writes[6].Outcome = Refused }},
		{"a stale read", ErrNotLinearizable, func(h *History) { h.Reads[1].Values["a"], h.Reads[1].Revision = "1", 0 }},
		{"a read from the future", ErrNotLinearizable, func(h *History) {
			h.Reads[0].Values["a"], h.Reads[0].Revision = "3", 0
		}},
		{"a wrong refusal", ErrNotLinearizable, func(h *History) { h.Writes[3].Span = Span{Began: 22, Ended: 23} }},
		{"a list of two revisions", ErrNotLinearizable, func(h *History) { h.Reads[0].Revision = 11 }},
		{"a list that lacks a key", ErrNotLinearizable, func(h *History) {
			h.Writes[1].Ended, h.Reads[0].Values["b"] = 27, Absent
		}},
		{"a revision used twice", ErrNotLinearizable, func(h *History) { h.Writes[7].Revision = 15 }},
		{"revisions against time", ErrNotLinearizable, func(h *History) {
			h.Writes[1].Span = Span{Began: 5, Ended: 6}
		}},
		{"a skipped event", ErrWatch, func(h *History) {
			h.Watches[1].Events = slices.Delete(h.Watches[1].Events, 1, 2)
		}},
		{"one that all watches skip", ErrWatch, func(h *History) {
			h.Watches = h.Watches[1:]
			h.Watches[0].Events = h.Watches[0].Events[1:]
		}},
		{"one behind a bookmark", ErrWatch, func(h *History) { h.Watches[1].Events = h.Watches[1].Events[:2] }},
		{"a repeated event", ErrWatch, func(h *History) {
			h.Watches[0].Events = slices.Insert(h.Watches[0].Events, 1, h.Watches[0].Events[0])
		}},
		{"reordered events", ErrWatch, func(h *History) { e := h.Watches[0].Events; e[0], e[1] = e[1], e[0] }},
		{"an event of no write", ErrWatch, func(h *History) {
			h.Watches[1].Events = append(h.Watches[1].Events, Change{"b", Absent, "9", 21})
		}},
	} {
		h := validHistory()
		c.plant(h)
		require.ErrorIs(t, h.Check(), c.want, c.name)
	}
}
