package cgroup

import (
	"math"
	"regexp"
	"strconv"
)

// anonymousBytes matches the memory that is not page cache, in the memory.stat of cgroup v2 or v1.
var anonymousBytes = regexp.MustCompile(`(?m)^(?:anon|total_rss) (\d+)$`)

// SharedRoom returns how many bytes are left under the limits that the cluster shares with others: its workspace's, and
// that of all clusters. It returns math.MaxInt if there are none.
func (g Group) SharedRoom() int {
	room := math.MaxInt
	if g.Memory == "" {
		return room
	}
	for _, dir := range g.path(g.Memory)[:2] {
		if limit, err := strconv.Atoi(read(dir, memoryLimitFile(dir))); err == nil {
			room = min(room, limit-countIn(read(dir, "memory.stat"), anonymousBytes))
		}
	}
	return room
}
