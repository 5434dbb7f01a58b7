package handover

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
)

// systemd's socket activation protocol, as in sd_listen_fds(3).
const (
	countEnv = "LISTEN_FDS"
	namesEnv = "LISTEN_FDNAMES"
	pidEnv   = "LISTEN_PID"
	firstFD  = 3
	// nodePrefix starts the name of a node port's socket. A socket with any other name is the shared port.
	nodePrefix = "node-"
)

func nodeSocketName(port uint16) string { return fmt.Sprint(nodePrefix, port) }

// Inherited returns the sockets that systemd or "slipway up" has passed.
func Inherited() (Sockets, error) {
	sockets := Sockets{Nodes: map[uint16]*net.TCPListener{}}
	count, _ := strconv.Atoi(os.Getenv(countEnv))
	pid := os.Getenv(pidEnv)
	names := strings.Split(os.Getenv(namesEnv), ":")
	for _, name := range []string{countEnv, pidEnv, namesEnv} {
		os.Unsetenv(name)
	}
	// An empty LISTEN_PID is accepted, because a parent written in Go cannot know its child's pid in time to set it.
	if pid != "" && pid != strconv.Itoa(os.Getpid()) {
		return sockets, nil
	}

	for i := range count {
		isNodePort := i < len(names) && strings.HasPrefix(names[i], nodePrefix)
		if !isNodePort && sockets.Shared != nil {
			return sockets, fmt.Errorf("%s is %d: pass the front one socket", countEnv, count)
		}
		l, err := toListener(os.NewFile(uintptr(firstFD+i), "socket"))
		if err != nil {
			return sockets, err
		}
		if isNodePort {
			sockets.Nodes[l.Addr().(*net.TCPAddr).AddrPort().Port()] = l
		} else {
			sockets.Shared = l
		}
	}
	return sockets, nil
}

// ExtraFiles returns the files and the environment from which a child's Inherited gets the sockets. The caller closes
// the files, also after an error.
func (s Sockets) ExtraFiles() (files []*os.File, env []string, err error) {
	names := []string{"shared"}
	listeners := []*net.TCPListener{s.Shared}
	for port, l := range s.Nodes {
		names = append(names, nodeSocketName(port))
		listeners = append(listeners, l)
	}
	for _, l := range listeners {
		file, err := l.File()
		if err != nil {
			return files, nil, err
		}
		files = append(files, file)
	}
	env = []string{fmt.Sprint(countEnv, "=", len(files)), namesEnv + "=" + strings.Join(names, ":"), pidEnv + "="}
	return files, env, nil
}
