package resources

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"golang.org/x/sys/unix"

	"slipway.dev/slipway/pkg/internal/process/swap"
)

const (
	// swapReserveDivisor leaves a tenth of the swap space to the host's other processes.
	swapReserveDivisor = 10
	// maxResidentDivisor is for the pages that a keeper touches again at once: a cluster counts as paged out if at most
	// a fifth of its memory is left.
	maxResidentDivisor = 5
)

// Freezer freezes a cluster's k3s, and pages the cluster out.
type Freezer struct{ Limiter *Limiter }

// Freeze stops a process until thaw is called. SIGKILL still ends the process. Freeze prefers the cgroup freezer to
// SIGSTOP, because a process can have a timer send it SIGCONT.
func (f Freezer) Freeze(pid int) (thaw func() error, err error) {
	if pid <= 0 {
		return nil, unix.ESRCH // kill would signal a whole group
	}
	thawProcess, err := f.Limiter.markFrozen().Freeze(pid)
	if err != nil {
		if !errors.Is(err, errors.ErrUnsupported) {
			slog.Warn("freezing with a signal, because the cgroup freezer has failed", "error", err)
		}
		thawProcess, err = func() error { return unix.Kill(pid, unix.SIGCONT) }, unix.Kill(pid, unix.SIGSTOP)
	}
	if err != nil {
		f.Limiter.markThawed()
		return nil, err
	}
	return func() error {
		defer f.Limiter.markThawed()
		return thawProcess()
	}, nil
}

// CanPageOut reports whether the keeper may page the cluster out, and the host's swap space has room for it.
func (Freezer) CanPageOut() bool {
	total, free := swap.Size()
	return total > 0 && swap.MayPageOut() && free-total/swapReserveDivisor > residentBytes(sessionPIDs())
}

// PageOut moves a frozen cluster's memory to the swap space. It returns nil if nearly all of that has gone.
func (Freezer) PageOut(ctx context.Context) error {
	pids := sessionPIDs()
	for i := range pids {
		// The keeper is first in the list, and goes last.
		if err := swap.PageOut(ctx, pids[len(pids)-1-i]); err != nil {
			return err
		}
	}
	var private int64
	for _, pid := range pids {
		private += privateBytes(pid)
	}
	if left := residentBytes(pids); left > private/maxResidentDivisor {
		return fmt.Errorf("%d MB of %d MB have stayed in memory", left>>20, private>>20)
	}
	return nil
}

// PageIn reads a cluster's memory back from the swap space. It only saves time, so it reports no error.
func (Freezer) PageIn(ctx context.Context) {
	for _, pid := range sessionPIDs() {
		_ = swap.PageIn(ctx, pid)
	}
}
