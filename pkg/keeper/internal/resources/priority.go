package resources

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// keeperOOMScoreAdj lies between the 0 of the host's daemons and sandbox.OOMScoreAdj. So the kernel kills a sandbox
	// before its keeper, unless the keeper holds most of the memory, and a keeper before a daemon.
	keeperOOMScoreAdj = 500
	// niceIncrement gives a cluster a third of a daemon's weight.
	niceIncrement = 5
)

// raiseOOMScore leaves a higher score as it is, because lowering one can need privilege.
func raiseOOMScore() error {
	const path = "/proc/self/oom_score_adj"
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	current, _ := strconv.Atoi(strings.TrimSpace(string(content)))
	return os.WriteFile(path, []byte(strconv.Itoa(max(current, keeperOOMScoreAdj))), 0)
}

// lowerPriority lowers the priority of every thread of this process, and of its session.
func lowerPriority() error {
	priority, err := unix.Getpriority(unix.PRIO_PROCESS, 0)
	if err != nil {
		return err
	}
	nice := 20 - priority // the system call returns no negative number
	go lowerSessionPriority()
	return unix.Setpriority(unix.PRIO_PGRP, os.Getpid(), nice+niceIncrement)
}

// lowerSessionPriority is for a kernel that shares the processors between sessions first, where a thread's priority
// counts only within its session. A host accepts ten such changes a second, and other kernels lack the file.
func lowerSessionPriority() {
	for errors.Is(os.WriteFile("/proc/self/autogroup", []byte(strconv.Itoa(niceIncrement)), 0), unix.EAGAIN) {
		time.Sleep(100 * time.Millisecond)
	}
}
