package resources

import "github.com/prometheus/procfs"

// minRoomMB is more than the garbage that a busy k3s gathers at the default limits.
const minRoomMB = 2048

// MemoryIsShort reports whether the cluster's garbage could get a neighbour killed, because the host, the limit of all
// clusters or the workspace's limit has little room left.
func (l *Limiter) MemoryIsShort() bool {
	if l == nil {
		return false
	}
	l.mu.Lock()
	group := l.group
	l.mu.Unlock()
	return group.SharedRoom()>>20 < minRoomMB || hostAvailableMB() < minRoomMB
}

// hostAvailableMB is 0 if the kernel does not say.
func hostAvailableMB() uint64 {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0
	}
	info, err := proc.Meminfo()
	if err != nil || info.MemAvailable == nil {
		return 0
	}
	return *info.MemAvailable >> 10
}
