// Package bell tells a goroutine that there is something to look at, without ever making the caller wait.
package bell

// Bell is received from once, however often it has rung since the last time.
type Bell chan struct{}

// New returns a Bell that has not rung.
func New() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}
