package handover

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
)

// systemd's protocol: so many sockets from firstFD on, with these names.
const (
	countVariable = "LISTEN_FDS"
	namesVariable = "LISTEN_FDNAMES"
	pidVariable   = "LISTEN_PID"
	firstFD       = 3
	// nodePrefix starts the name of a node port's socket. Any other is the shared one.
	nodePrefix = "node-"
)

func nameOf(port uint16) string { return fmt.Sprint(nodePrefix, port) }

// Inherited returns the sockets that systemd or "slipway up" has passed.
func Inherited() (Sockets, error) {
	sockets := Sockets{Nodes: map[uint16]*net.TCPListener{}}
	count, _ := strconv.Atoi(os.Getenv(countVariable))
	pid, names := os.Getenv(pidVariable), strings.Split(os.Getenv(namesVariable), ":")
	for _, name := range []string{countVariable, pidVariable, namesVariable} {
		os.Unsetenv(name)
	}
	// An empty pid is accepted: a parent in Go cannot know its child's in time to set it.
	if pid != "" && pid != strconv.Itoa(os.Getpid()) {
		return sockets, nil
	}
	for i := range count {
		isNodes := i < len(names) && strings.HasPrefix(names[i], nodePrefix)
		if !isNodes && sockets.Shared != nil {
			return sockets, fmt.Errorf("%s is %d: pass the front one socket", countVariable, count)
		}
		l, err := listenerOf(os.NewFile(uintptr(firstFD+i), "socket"))
		if err != nil {
			return sockets, err
		}
		if isNodes {
			sockets.Nodes[l.Addr().(*net.TCPAddr).AddrPort().Port()] = l
		} else {
			sockets.Shared = l
		}
	}
	return sockets, nil
}

// ExtraFiles returns the files and the environment from which a child's Inherited gets the sockets. The
// caller closes the files.
func (s Sockets) ExtraFiles() (files []*os.File, env []string, err error) {
	var names []string
	add := func(name string, l *net.TCPListener) {
		f, failure := l.File()
		if failure != nil {
			err = errors.Join(err, failure)
			return
		}
		files, names = append(files, f), append(names, name)
	}
	add("shared", s.Shared)
	for port, l := range s.Nodes {
		add(nameOf(port), l)
	}
	return files, []string{fmt.Sprint(countVariable, "=", len(files)), namesVariable + "=" + strings.Join(names, ":"), pidVariable + "="}, err
}
