package userclient

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LimitError means that a wait has ended because the object has the reason LimitReached.
type LimitError struct {
	// Object is the blocked object, as it was last seen.
	Object  metav1.Object
	Message string
}

func (e *LimitError) Error() string { return e.Message }

// DeleteRefused deletes a new object that a limit blocks, so that it does not take effect later, when nobody expects
// it.
func (c kindClient[T]) DeleteRefused(ctx context.Context, refusal *LimitError) error {
	ctx, cancel := detachedContext(ctx)
	defer cancel()
	if err := c.Delete(ctx, refusal.Object.GetName(), refusal.Object.GetUID()); err != nil {
		return err
	}
	_, _ = c.waitUntilGone(ctx, refusal.Object) // this only frees the name for the next attempt
	return nil
}
