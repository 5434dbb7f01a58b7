package up

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"syscall"

	"slipway.dev/slipway/pkg/internal/pki"
	"slipway.dev/slipway/pkg/internal/state"
)

// Ports are picked below the kernel's own range, from which any connection may take one while the
// instance is down.
const firstPort, ports = 20000, 10000

// settings is what stays the same from one run to the next, so that kubeconfigs keep working.
type settings struct {
	Port    uint16   `json:"port"`
	KCPPort uint16   `json:"kcpPort"`
	KCPCA   pki.Pair `json:"kcpCA"`
}

func loadSettings(ctx context.Context, dir state.Dir, port, kcpPort uint16) (*settings, error) {
	path := dir.Path("up.json")
	s, err := state.Read[settings](path)
	if errors.Is(err, os.ErrNotExist) {
		s = &settings{}
		s.KCPCA, err = pki.NewCA("slipway-up-kcp-ca")
	}
	if err != nil {
		return nil, err
	}
	for _, p := range []struct {
		role   state.Role
		flag   string
		stored *uint16
		given  uint16
	}{{state.RoleFront, "--port", &s.Port, port}, {state.RoleKCP, "--kcp-port", &s.KCPPort, kcpPort}} {
		if held(dir, p.role) {
			// It outlived a supervisor that was killed, and is adopted as it is.
			if *p.stored == 0 || (p.given != 0 && p.given != *p.stored) {
				return nil, fmt.Errorf("a %s still runs on %s: run slipway down first", p.role, dir)
			}
			continue
		}
		if p.given != 0 {
			*p.stored = p.given
		} else if *p.stored == 0 {
			if *p.stored, err = freePort(ctx, s.Port, s.KCPPort, port, kcpPort); err != nil {
				return nil, err
			}
		}
		if err := tryPort(ctx, *p.stored); errors.Is(err, syscall.EADDRINUSE) {
			return nil, fmt.Errorf("port %d, for the %s, is in use: stop what listens there, or give another %s", *p.stored, p.role, p.flag)
		} else if err != nil {
			return nil, fmt.Errorf("%w: give another %s", err, p.flag)
		}
	}
	if s.Port == s.KCPPort {
		return nil, fmt.Errorf("the front and kcp cannot share port %d: give another --port or --kcp-port", s.Port)
	}
	return s, state.Write(path, s)
}

func freePort(ctx context.Context, taken ...uint16) (port uint16, err error) {
	for range 100 {
		port = firstPort + rand.N[uint16](ports)
		if slices.Contains(taken, port) {
			continue
		}
		if err = tryPort(ctx, port); err == nil {
			return port, nil
		}
	}
	return 0, fmt.Errorf("find a free port: %w", err)
}

func tryPort(ctx context.Context, port uint16) error {
	l, err := (&net.ListenConfig{}).Listen(ctx, "tcp", loopback(port))
	if err != nil {
		return err
	}
	return l.Close()
}

const loopbackIP = "127.0.0.1"

func loopback(port uint16) string { return net.JoinHostPort(loopbackIP, strconv.Itoa(int(port))) }
