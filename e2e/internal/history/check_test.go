package history

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// sound has a write of each outcome. Of those that are unknown, one has happened late, one never, and one is a deletion.
func sound() *History {
	span := func(began, ended time.Duration) Span { return Span{Began: began, Ended: ended} }
	list := func(at time.Duration, revision int64, a, b string) Read {
		return Read{span(at, at+1), map[string]string{"a": a, "b": b}, revision}
	}
	events := []Change{{"a", Absent, "1", 11}, {"b", Absent, "2", 12}, {"a", "1", "3", 13}, {"a", "3", "5", 14}, {"b", "2", Absent, 15}, {"a", "5", "7", 16}}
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
		Reads:   []Read{list(25, 12, "1", "2"), list(45, 13, "3", "2"), list(50, 14, "5", "2")},
		Watches: []Watch{{list(0, 10, Absent, Absent), slices.Clone(events), 16}, {list(45, 13, "3", "2"), slices.Clone(events[3:]), 20}},
		Last:    list(80, 20, "7", Absent),
	}
}

func TestEachPlantedFaultIsFound(t *testing.T) {
	require.NoError(t, sound().Check())
	for name, c := range map[string]struct {
		plant func(*History)
		want  error
	}{
		"the last write is lost":     {func(h *History) { h.Last.Values["a"] = "5" }, ErrLost},
		"a lost write is built over": {func(h *History) { h.Writes[3].Outcome = Acknowledged }, ErrLost},
		"a key vanishes":             {func(h *History) { h.Writes[6].Outcome = Refused }, ErrLost},
		"a stale read":               {func(h *History) { h.Reads[1].Values["a"], h.Reads[1].Revision = "1", 0 }, ErrNotLinearizable},
		"a read from the future":     {func(h *History) { h.Reads[0].Values["a"], h.Reads[0].Revision = "3", 0 }, ErrNotLinearizable},
		"a wrong refusal":            {func(h *History) { h.Writes[3].Span = Span{Began: 22, Ended: 23} }, ErrNotLinearizable},
		"a list of two revisions":    {func(h *History) { h.Reads[0].Revision = 11 }, ErrNotLinearizable},
		"a list that lacks a key":    {func(h *History) { h.Writes[1].Ended, h.Reads[0].Values["b"] = 27, Absent }, ErrNotLinearizable},
		"a revision used twice":      {func(h *History) { h.Writes[7].Revision = 15 }, ErrNotLinearizable},
		"revisions against time":     {func(h *History) { h.Writes[1].Span = Span{Began: 5, Ended: 6} }, ErrNotLinearizable},
		"a skipped event":            {func(h *History) { h.Watches[1].Events = slices.Delete(h.Watches[1].Events, 1, 2) }, ErrWatch},
		"one that all watches skip":  {func(h *History) { h.Watches = h.Watches[1:]; h.Watches[0].Events = h.Watches[0].Events[1:] }, ErrWatch},
		"one behind a bookmark":      {func(h *History) { h.Watches[1].Events = h.Watches[1].Events[:2] }, ErrWatch},
		"a repeated event":           {func(h *History) { h.Watches[0].Events = slices.Insert(h.Watches[0].Events, 1, h.Watches[0].Events[0]) }, ErrWatch},
		"reordered events":           {func(h *History) { e := h.Watches[0].Events; e[0], e[1] = e[1], e[0] }, ErrWatch},
		"an event of no write":       {func(h *History) { h.Watches[1].Events = append(h.Watches[1].Events, Change{"b", Absent, "9", 21}) }, ErrWatch},
	} {
		h := sound()
		c.plant(h)
		require.ErrorIs(t, h.Check(), c.want, name)
	}
}
