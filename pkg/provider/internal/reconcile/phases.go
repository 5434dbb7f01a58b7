package reconcile

import "context"

// RunPhases runs the phases of a reconciliation in order, and stops at the first error. The error's type says
// what it means for the queue.
func RunPhases[Scope any](ctx context.Context, scope Scope, phases ...func(context.Context, Scope) error) error {
	for _, run := range phases {
		if err := run(ctx, scope); err != nil {
			return err
		}
	}
	return nil
}
