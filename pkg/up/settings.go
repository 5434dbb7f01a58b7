package up

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/network/ports"
	"slipway.dev/slipway/pkg/internal/state"
)

// settings is what stays the same from one run to the next, so that kubeconfigs keep working.
type settings struct {
	Port    uint16   `json:"port"`
	KCPPort uint16   `json:"kcpPort"`
	KCPCA   pki.Pair `json:"kcpCA"`
	// Flags are those of the last start that worked.
	Flags Flags `json:"flags,omitzero"`
	// KCPBuild identifies the kcp that was last started.
	KCPBuild string `json:"kcpBuild,omitempty"`
}

func settingsFile(dir state.Dir) string { return dir.Path("up.json") }

func loadSettings(ctx context.Context, dir state.Dir, port, kcpPort uint16) (*settings, error) {
	path := settingsFile(dir)
	s, err := state.Read[settings](path)
	if errors.Is(err, os.ErrNotExist) {
		// The new kcp would have none of its clusters, and the provider would stop them all.
		if ids, _ := dir.IDs(); len(ids) > 0 {
			return nil, fmt.Errorf("%s has the clusters of a provider on another kcp: run slipway provider, or give another --state-dir", dir)
		}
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
		if dir.IsRunning(p.role) {
			// It outlived a supervisor that was killed, and is adopted as it is.
			if *p.stored == 0 || (p.given != 0 && p.given != *p.stored) {
				return nil, fmt.Errorf("a %s still runs on %s: run slipway down first", p.role, dir)
			}
			continue
		}
		if p.given != 0 {
			*p.stored = p.given
		} else if *p.stored == 0 {
			if *p.stored, err = ports.Free(ctx, s.Port, s.KCPPort, port, kcpPort); err != nil {
				return nil, err
			}
		}
		if err := ports.Try(ctx, *p.stored); errors.Is(err, syscall.EADDRINUSE) {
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
