// Package pause stops a keeper's periodic tasks while its cluster is frozen, so that the keeper uses no processor time.
package pause

import (
	"context"

	"slipway.dev/slipway/pkg/keeper/internal/latest"
)

// Switch pauses and resumes tasks. It is safe for concurrent use.
type Switch struct{ paused *latest.Value[bool] }

// NewSwitch returns a Switch that is not paused.
func NewSwitch() *Switch { return &Switch{latest.New(false)} }

// Set pauses or resumes the tasks. It does not wait for them.
func (s *Switch) Set(paused bool) { s.paused.Set(paused) }

// Run runs task until ctx ends. A pause cancels the task's context, and the task is called again after the pause. If
// the task returns by itself, so does Run.
func (s *Switch) Run(ctx context.Context, task func(context.Context)) {
	for ctx.Err() == nil {
		if _, err := s.paused.Await(ctx, func(paused bool) bool { return !paused }); err != nil {
			return
		}
		untilPause, cancel := s.paused.CancelWhen(ctx, func(paused bool) bool { return paused }, nil)
		task(untilPause)
		wasCanceled := untilPause.Err() != nil
		cancel()
		if !wasCanceled {
			return
		}
	}
}
