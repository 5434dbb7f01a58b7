// Package trigger wakes a goroutine without ever blocking the caller.
package trigger

// Trigger is a channel that delivers one value for any number of calls of Fire since the last receive.
type Trigger chan struct{}

// New returns a Trigger that has not fired.
func New() Trigger { return make(Trigger, 1) }

// Fire makes the next receive succeed. It never blocks.
func (t Trigger) Fire() {
	select {
	case t <- struct{}{}:
	default:
	}
}
