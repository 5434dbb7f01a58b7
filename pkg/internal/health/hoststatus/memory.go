package hoststatus

import (
	"bytes"
	"os"
	"strconv"
)

// processTree is the host's processes at one moment. Summing memory by parent needs no cgroup, and no keeper's help.
type processTree struct {
	children     map[int][]int
	privateBytes map[int]int64
}

func readProcessTree() processTree {
	p := processTree{map[int][]int{}, map[int]int64{}}
	entries, _ := os.ReadDir("/proc") // no sandbox starts without it
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		status, _ := os.ReadFile("/proc/" + entry.Name() + "/status") // the process may have exited
		parent := int(statusField(status, "\nPPid:"))
		p.children[parent] = append(p.children[parent], pid)
		// Only anonymous memory counts, because all clusters share the pages of the binaries.
		p.privateBytes[pid] = statusField(status, "\nRssAnon:") << 10
	}
	return p
}

// statusField returns the number that follows name in a /proc/PID/status, or zero.
func statusField(status []byte, name string) int64 {
	_, rest, _ := bytes.Cut(status, []byte(name))
	for word := range bytes.FieldsSeq(rest) {
		number, _ := strconv.ParseInt(string(word), 10, 64)
		return number
	}
	return 0
}

// takeMemory returns the private memory of a process and its descendants, and removes the descendants from the tree.
// That ends the recursion even if a pid was reused while the tree was read, and so made a cycle.
func (p processTree) takeMemory(pid int) int64 {
	total, children := p.privateBytes[pid], p.children[pid]
	delete(p.children, pid)
	for _, child := range children {
		total += p.takeMemory(child)
	}
	return total
}
