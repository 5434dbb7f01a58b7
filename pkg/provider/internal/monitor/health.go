package monitor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"slipway.dev/slipway/pkg/internal/process/proclock"
	"slipway.dev/slipway/pkg/internal/state"
)

type check struct {
	name string
	run  func(context.Context) error
}

// checks is a health endpoint. It answers like an apiserver's verbose /readyz, and includes each failure's reason.
type checks []check

func (all checks) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var lines strings.Builder
	code := http.StatusOK
	for _, c := range all {
		if err := c.run(r.Context()); err != nil {
			code = http.StatusServiceUnavailable
			fmt.Fprintf(&lines, "[-]%s failed: %s\n", c.name, err)
		} else {
			fmt.Fprintf(&lines, "[+]%s ok\n", c.name)
		}
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(code)
	fmt.Fprint(w, lines.String())
}

// liveness fails only for what a restart of the provider can repair.
func (m *Monitor) liveness() checks {
	return checks{{"state", m.checkLock}, {"workers", m.checkWorkers}}
}

// providerReadiness has the readiness checks that are about the provider itself.
func (m *Monitor) providerReadiness() checks {
	return append(m.liveness(), check{"disk", m.checkDisk}, check{"kcp", m.checkKCP})
}

// readiness fails while a new Cluster would not come up, or could not be reached. Neither needs the vault server.
func (m *Monitor) readiness() checks {
	return append(m.providerReadiness(), check{"front", m.checkFront})
}

func (m *Monitor) checkWorkers(context.Context) error {
	if p := m.provider.Load(); p != nil {
		return p.Workers()
	}
	return nil
}

func (m *Monitor) checkKCP(context.Context) error {
	if p := m.provider.Load(); p != nil {
		return p.KCP()
	}
	return errors.New("the provider is still starting")
}

func (m *Monitor) checkFront(ctx context.Context) error {
	_, err := readFrontMetrics(ctx, m.dir)
	return err
}

func (m *Monitor) checkLock(context.Context) error {
	pid, _, err := proclock.Holder(m.dir.LockFile(state.RoleProvider))
	if err == nil && pid != os.Getpid() {
		return errors.New("the state folder has been removed or replaced: restart the provider")
	}
	return err
}

func (m *Monitor) checkDisk(context.Context) error {
	f, err := os.CreateTemp(m.dir.Path("run"), ".probe-")
	if err != nil {
		return err
	}
	_, err = f.Write(make([]byte, 4096))
	return errors.Join(err, f.Close(), os.Remove(f.Name()))
}
