package hoststatus

import (
	"bytes"
	"os"
	"strconv"
)

// processes is the host's at one moment. Going by parents needs no cgroup, and no word from a keeper.
type processes struct {
	children map[int][]int
	private  map[int]int64
}

func readProcesses() processes {
	p := processes{map[int][]int{}, map[int]int64{}}
	entries, _ := os.ReadDir("/proc") // no sandbox starts without it
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		status, _ := os.ReadFile("/proc/" + entry.Name() + "/status") // it may have ended
		parent := int(field(status, "\nPPid:"))
		// Not all that is resident: every cluster shares the pages of the binaries.
		p.children[parent], p.private[pid] = append(p.children[parent], pid), field(status, "\nRssAnon:")<<10
	}
	return p
}

func field(status []byte, name string) int64 {
	_, rest, _ := bytes.Cut(status, []byte(name))
	for word := range bytes.FieldsSeq(rest) {
		number, _ := strconv.ParseInt(string(word), 10, 64)
		return number
	}
	return 0
}

// family returns the private memory of a process and its descendants, and forgets those: a pid that was used
// again while they were read could make a circle.
func (p processes) family(pid int) int64 {
	total, children := p.private[pid], p.children[pid]
	delete(p.children, pid)
	for _, child := range children {
		total += p.family(child)
	}
	return total
}
