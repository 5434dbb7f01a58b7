// Package trigger tells a goroutine that there is something to look at, without ever making the caller wait.
package trigger

// Trigger is received from once, however often it has rung since the last time.
type Trigger chan struct{}

// New returns a Bell that has not rung.
func New() Trigger { return make(Trigger, 1) }

// Fire never blocks.
func (b Trigger) Fire() {
	select {
	case b <- struct{}{}:
	default:
	}
}
