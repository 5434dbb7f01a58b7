package permits

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
	"slipway.dev/slipway/pkg/internal/state"
)

func TestAPoolHasOnlySoMany(t *testing.T) {
	pool := Boots(state.Dir(t.TempDir()), state.Capacity{Boots: 2})
	a, b, c := state.NewID(), state.NewID(), state.NewID()
	releaseA, err := pool.TryAcquire(a)
	require.NoError(t, err)
	releaseB, err := pool.TryAcquire(b)
	require.NoError(t, err)
	defer releaseB()
	_, err = pool.TryAcquire(c)
	require.ErrorIs(t, err, ErrExhausted)

	ctx, cancel := context.WithCancel(t.Context())
	_, err = pool.Acquire(ctx, c, cancel)
	require.ErrorIs(t, err, context.Canceled)

	releaseC, err := pool.Acquire(t.Context(), c, releaseA)
	require.NoError(t, err)
	defer releaseC()
	require.ElementsMatch(t, []state.ID{b, c}, pool.Holders())
}

// newCluster saves the record of a workspace's cluster. The workspace "s" stands for the spares.
func newCluster(t *testing.T, host state.Dir, workspace string) state.ID {
	record := &state.Cluster{ID: state.NewID(), Owner: state.Owner{LogicalCluster: strings.TrimPrefix(workspace, "s")}}
	require.NoError(t, host.CreateWith(record.ID, func(dir state.ClusterDir) error { return dir.Save(record) }))
	return record.ID
}

func TestWhoseTurnItIs(t *testing.T) {
	// In steps, a small letter is a cluster of that workspace that asks, and a capital is a release. granted is in
	// order.
	for name, c := range map[string]struct {
		pool           func(state.Dir, state.Capacity) Pool
		size           int
		steps, granted string
	}{
		"a lone workspace gets them all":           {Boots, 3, "aaaa", "aaa"},
		"a first boot does not wait":               {Boots, 2, "aaaab", "aab"},
		"a second one does":                        {Boots, 3, "aaaabb", "aaab"},
		"so does a first, among enough workspaces": {Boots, 2, "aabc", "aab"},
		"an extra permit is not replaced":          {Boots, 2, "aaaabA", "aab"},
		"equal workspaces take turns":              {Boots, 1, "aaaabbcABCAB", "abcaba"},
		"a spare gets no extra permit":             {Boots, 2, "aas", "aa"},
		"a spare keeps no workspace waiting":       {Boots, 2, "asb", "asb"},
		"a spare gets its turn":                    {Boots, 2, "aaaasA", "aas"},
		"no roll exceeds the limit":                {Rolls, 2, "aaaab", "aa"},
		"the workspace with the fewest is next":    {Awake, 4, "aaaaaabbAAA", "aaaabba"},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				host := state.Dir(t.TempDir())
				pool := c.pool(host, state.Capacity{Awake: c.size, Boots: c.size, Rolls: c.size})
				var granted string
				waiting, releases := map[*Ticket]string{}, map[string][]func(){}
				poll := func() {
					for ticket, workspace := range waiting {
						time.Sleep(time.Millisecond) // the bubble's clock
						release, err := ticket.TryAcquire()
						if errors.Is(err, ErrExhausted) {
							continue
						}
						require.NoError(t, err)
						t.Cleanup(release)
						ticket.Leave()
						delete(waiting, ticket)
						granted += workspace
						releases[workspace] = append(releases[workspace], release)
					}
				}
				for step := range strings.SplitSeq(c.steps, "") {
					if workspace := strings.ToLower(step); step == workspace {
						ticket := pool.NewTicket(newCluster(t, host, workspace))
						defer ticket.Leave()
						waiting[ticket] = workspace
					} else {
						releases[workspace][0]()
						releases[workspace] = releases[workspace][1:]
					}
					for range 3 {
						poll()
					}
				}
				require.Equal(t, c.granted, granted)
			})
		})
	}
}

func TestOneWorkspacesQueueIsNotAheadOfANeighbour(t *testing.T) {
	host := state.Dir(t.TempDir())
	pool := Rolls(host, state.Capacity{Rolls: 1})
	release, err := pool.TryAcquire(newCluster(t, host, "busy"))
	require.NoError(t, err)

	var queued, done sync.WaitGroup
	granted := make(chan string, 31)
	ask := func(workspace string) {
		id := newCluster(t, host, workspace)
		queued.Add(1)
		done.Go(func() {
			if release, err := pool.Acquire(t.Context(), id, queued.Done); err == nil {
				granted <- workspace
				release()
			}
		})
	}
	for range 30 {
		ask("busy")
	}
	queued.Wait()
	ask("neighbour")
	queued.Wait()
	// onWait is called after a delay, which on a busy machine can end before the neighbour has its place.
	require.Eventually(t, func() bool {
		probe := pool.NewTicket("")
		defer probe.Leave()
		isFirst, _ := probe.takePlace(1)
		return !isFirst
	}, time.Minute, time.Millisecond)
	release()
	done.Wait()
	require.Len(t, granted, 31)
	require.Equal(t, "neighbour", <-granted)
}
