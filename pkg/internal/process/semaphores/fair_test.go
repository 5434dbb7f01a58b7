package semaphores

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/bubble"
)

func TestWhoGetsAPermit(t *testing.T) {
	// In steps, a small letter is a call by that workspace, and a capital is a release. granted is in order.
	for name, c := range map[string]struct {
		size           int
		steps, granted string
	}{
		"a lone workspace gets them all":           {3, "aaaa", "aaa"},
		"a first permit does not wait":             {2, "aaaab", "aab"},
		"a second one does":                        {3, "aaaabb", "aaab"},
		"so does a first, among enough workspaces": {2, "aabc", "aab"},
		"a permit past the size is not replaced":   {2, "aaaabA", "aab"},
		"the workspace with the fewest is next":    {4, "aaaaaabbAA", "aaaabb"},
		"equal workspaces take turns":              {1, "aaaabbcABCAB", "abcaba"},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				var (
					mu       sync.Mutex
					granted  string
					releases = map[string][]func(){}
					callers  sync.WaitGroup
				)
				s := NewFair(c.size)
				ctx, cancel := context.WithCancel(t.Context())
				for step := range strings.SplitSeq(c.steps, "") {
					workspace := strings.ToLower(step)
					callers.Go(func() {
						if step != workspace {
							mu.Lock()
							defer mu.Unlock()
							releases[workspace][0]()
							releases[workspace] = releases[workspace][1:]
						} else if release, err := s.Acquire(ctx, workspace); err == nil {
							mu.Lock()
							defer mu.Unlock()
							granted += workspace
							releases[workspace] = append(releases[workspace], release)
						}
					})
					synctest.Wait()
				}
				cancel()
				callers.Wait()
				require.Equal(t, c.granted, granted)

				for _, held := range releases {
					for _, release := range held {
						release()
					}
				}
				require.Zero(t, s.total+len(s.held)+len(s.queues)+s.turns.Len(), "nothing is remembered")
			})
		})
	}
}
