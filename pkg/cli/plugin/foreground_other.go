//go:build !unix

package plugin

// inForeground is always true here, where a console's Ctrl-C goes to all of its processes.
func inForeground() bool { return true }
