package k3s

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"slipway.dev/slipway/pkg/internal/state"
)

// Load is what a slot is doing, as far as that matters to its garbage collector.
type Load int

const (
	// Booting is less generous than Busy. Much of what a boot allocates stays for good, and each such object keeps the
	// pages around it from being returned.
	Booting Load = iota
	// Busy trades memory for processor time.
	Busy
	// Idle returns unused memory to the host, and keeps the heap small.
	Idle
	// Frozen stops the collection that Go otherwise starts every two minutes. That one is always due at a thaw, where
	// it would delay the first request, and read the whole heap from the swap space.
	Frozen
)

const (
	// busyGCPercent lets the heap grow to four times what is in use. Only clusters that use a good part of a processor
	// get it, so few do at once.
	busyGCPercent = 300
	bootGCPercent = 100
	// frozenHeadroom is how much a Frozen slot may allocate before it collects. That is enough for a thaw.
	frozenHeadroom = 128 << 20
	// minHeapMB is about what k3s needs to start. With less, it would collect garbage all the time.
	minHeapMB = 256
	// collectorTimeout covers the collection of a full heap on a busy host.
	collectorTimeout = 10 * time.Second
)

// idleGCPercent is the GOGC of an idle slot. A stock k3s keeps it at all times.
func (in Inputs) idleGCPercent() int { return cmp.Or(in.GCPercent, state.DefaultGCPercent) }

// heapLimit makes Go collect garbage before the kernel would kill k3s. The rest of the cluster's memory is for the
// keeper and External Secrets.
func (in Inputs) heapLimit() int64 {
	if in.MemoryMB == 0 {
		return math.MaxInt64
	}
	return int64(max(in.MemoryMB*3/4, minHeapMB)) << 20
}

// collector sets the garbage collector of Slipway's build of k3s, which dials it as it starts. The other end is in
// pkg/internal/components/_k3s. A stock k3s never dials.
type collector struct {
	in  Inputs
	pid int

	mu sync.Mutex
	// conn is nil until k3s has dialed, and after a failure.
	conn net.Conn
	load Load
}

// accept takes one connection, and tells its k3s that it is Booting. It returns without one when l is closed.
func (c *collector) accept(l net.Listener) {
	defer l.Close()
	conn, err := l.Accept()
	if err != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conn = conn
	_ = c.applyLocked(Booting) // it fails if k3s has exited, which its slot reports
}

// SetLoad returns once k3s's garbage collector suits a load. It does nothing for a stock k3s.
func (s *Slot) SetLoad(load Load) error {
	c := s.collector
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn == nil || c.load == load {
		return nil
	}
	return c.applyLocked(load)
}

func (c *collector) applyLocked(load Load) (err error) {
	limit := c.in.heapLimit()
	switch idle := c.in.idleGCPercent(); load {
	case Booting:
		err = c.send(max(bootGCPercent, idle), limit, false)
	case Busy:
		err = c.send(max(busyGCPercent, idle), limit, false)
	case Idle, Frozen:
		err = c.send(idle, limit, true)
	}
	if err == nil && load == Frozen {
		err = c.send(-1, min(limit, privateBytes(c.pid)+frozenHeadroom), false)
	}
	c.load = load
	// k3s still answers after a timeout. Its next answer would be taken for that of a later line, so the connection
	// ends here, and k3s returns to the settings that it started with.
	if err != nil {
		err = errors.Join(err, c.conn.Close())
		c.conn = nil
	}
	return err
}

// send sets GOGC and GOMEMLIMIT. With release, k3s then collects garbage, and returns its free memory to the host.
func (c *collector) send(percent int, limit int64, release bool) error {
	err := c.conn.SetDeadline(time.Now().Add(collectorTimeout))
	if err == nil {
		_, err = fmt.Fprintln(c.conn, percent, limit, release)
	}
	if err == nil {
		_, err = c.conn.Read(make([]byte, 1))
	}
	return err
}

func (c *collector) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}

// privateBytes is 0 for a process that has exited.
func privateBytes(pid int) int64 {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	status, _ := process.NewStatus()
	return int64(status.RssAnon + status.VmSwap) //nolint:gosec // it is far below the maximum
}

// CPUTime returns the processor time that k3s has used outside the kernel, so without its page faults. It is 0 once k3s
// has exited.
func (s *Slot) CPUTime() time.Duration {
	process, err := procfs.NewProc(s.PID())
	if err != nil {
		return 0
	}
	stat, _ := process.Stat()
	const tick = 10 * time.Millisecond      // on every architecture that Go supports
	return time.Duration(stat.UTime) * tick //nolint:gosec // it is far below the maximum
}
