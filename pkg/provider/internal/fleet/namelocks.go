package fleet

import "sync"

// nameLocks is a mutex for each name. The zero value is ready.
type nameLocks struct {
	// held maps each locked name to a channel that is closed when it is unlocked.
	held sync.Map
}

func (n *nameLocks) lock(name string) (unlock func()) {
	unlocked := make(chan struct{})
	for {
		holder, taken := n.held.LoadOrStore(name, unlocked)
		if !taken {
			return func() {
				n.held.Delete(name)
				close(unlocked)
			}
		}
		<-holder.(chan struct{})
	}
}
