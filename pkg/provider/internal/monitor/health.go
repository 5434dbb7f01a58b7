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

var errStarting = errors.New("the provider is still starting")

type check struct {
	name string
	run  func(context.Context) error
}

// checks answers in the form of an apiserver's, and with the reasons.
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

// liveness fails only for what a restart of the provider can mend.
func (m *Monitor) liveness() checks {
	return checks{{"state", m.holdsLock}, {"workers", func(context.Context) error {
		if p := m.provider.Load(); p != nil {
			return p.Workers()
		}
		return nil
	}}}
}

// own are the checks of readiness that are about the provider.
func (m *Monitor) own() checks {
	return append(m.liveness(), check{"disk", m.canWrite}, check{"kcp", func(context.Context) error {
		if p := m.provider.Load(); p != nil {
			return p.KCP()
		}
		return errStarting
	}})
}

// readiness fails while a new Cluster would not come up, or could not be reached. The vault is not needed for either.
func (m *Monitor) readiness() checks {
	return append(m.own(), check{"front", func(ctx context.Context) error {
		_, err := m.front.ask(ctx)
		return err
	}})
}

func (m *Monitor) holdsLock(context.Context) error {
	pid, _, err := proclock.Holder(m.dir.LockFile(state.RoleProvider))
	if err == nil && pid != os.Getpid() {
		return errors.New("the state folder has been removed or replaced: restart the provider")
	}
	return err
}

func (m *Monitor) canWrite(context.Context) error {
	f, err := os.CreateTemp(m.dir.Path("run"), ".probe-")
	if err != nil {
		return err
	}
	_, err = f.Write(make([]byte, 4096))
	return errors.Join(err, f.Close(), os.Remove(f.Name()))
}
