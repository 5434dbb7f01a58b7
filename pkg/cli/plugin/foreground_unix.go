//go:build unix

package plugin

import (
	"os"

	"golang.org/x/sys/unix"
)

// inForeground reports whether this process is in the group that gets the terminal's Ctrl-C.
func inForeground() bool {
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer tty.Close()
	foreground, err := unix.IoctlGetInt(int(tty.Fd()), unix.TIOCGPGRP)
	own, _ := unix.Getpgid(0)
	return err == nil && foreground == own
}
