package k3s

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"
)

// probeInterval is how often a starting k3s is asked, at first: it announces none of these steps.
const probeInterval = 50 * time.Millisecond

// KeeperUser is who the keeper's own requests come from.
const KeeperUser = "slipway:keeper"

type check struct {
	port uint16
	path string
	// want has to be in the answer.
	want string
}

var (
	apiReady = check{port: apiServerPort, path: "/readyz"}
	// These two steps each begin with a fixed wait of a second, and then find that all they would make is there.
	apiReadyAgain = check{port: apiServerPort, path: "/readyz?exclude=poststarthook/rbac/bootstrap-roles&exclude=poststarthook/scheduling/bootstrap-system-priority-classes"}
	// The controller manager has a health check for a controller only once it leads and has built
	// them all. Unlike a trial write, a tenant's webhook or quota cannot make these fail.
	controllersRun = []check{
		{port: controllerManagerPort, path: "/healthz?verbose", want: "[+]serviceaccount"},
		{port: schedulerPort, path: "/readyz"},
	}
	// These answer while they wait for the lead, once they have accepted their settings, and the scheduler
	// has read every kind that it needs.
	controllersStandBy = []check{{port: controllerManagerPort, path: "/healthz"}, {port: schedulerPort, path: "/readyz"}}
	firstWorkDone      = []check{
		// Until this exists, every pod in the default namespace is refused.
		{port: apiServerPort, path: "/api/v1/namespaces/default/serviceaccounts/default"},
		// These start empty. The edit role gets its rules in two rounds, the second from view.
		{port: apiServerPort, path: "/apis/rbac.authorization.k8s.io/v1/clusterroles/view", want: `"pods/log"`},
		{port: apiServerPort, path: "/apis/rbac.authorization.k8s.io/v1/clusterroles/edit", want: `"pods/log"`},
	}
	// This is not /livez, which also fails when the disk is slow: a restart would not mend that.
	responsive = check{port: apiServerPort, path: "/livez/ping"}
)

type prober struct{ api, components *http.Transport }

func newProber(s *Slot) *prober {
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		return s.box.Dial(ctx, netip.MustParseAddrPort(address).Port())
	}
	return &prober{
		api:        &http.Transport{DialContext: dial, TLSClientConfig: s.TLS(true)},
		components: &http.Transport{DialContext: dial, TLSClientConfig: s.TLS(false)},
	}
}

func (p *prober) close() {
	p.api.CloseIdleConnections()
	p.components.CloseIdleConnections()
}

func (p *prober) run(ctx context.Context, c check) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("https://127.0.0.1:%d%s", c.port, c.path), nil)
	if err != nil {
		return err
	}
	transport := p.components
	if c.port == apiServerPort {
		transport = p.api
		req.Header.Set(UserHeader, KeeperUser)
		req.Header.Set(GroupHeader, "system:masters")
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, 1<<20))
	if err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s on port %d answers %s", c.path, c.port, resp.Status)
	}
	if !bytes.Contains(body, []byte(c.want)) {
		return fmt.Errorf("%s on port %d does not list %s", c.path, c.port, c.want)
	}
	return nil
}

func (s *Slot) await(ctx context.Context, checks ...check) error {
	began := time.Now()
	for _, c := range checks {
		for err := s.prober.run(ctx, c); err != nil; err = s.prober.run(ctx, c) {
			select {
			case <-s.Done():
				return s.Err()
			case <-ctx.Done():
				return fmt.Errorf("%w: %w", context.Cause(ctx), err)
			case <-time.After(min(max(probeInterval, time.Since(began)/200), time.Second)):
			}
		}
	}
	return nil
}

// AwaitAPI returns when the apiserver can take requests.
func (s *Slot) AwaitAPI(ctx context.Context) error { return s.await(ctx, apiReady) }

// AwaitAPIAgain is AwaitAPI, for a cluster that has served with this version and these settings.
func (s *Slot) AwaitAPIAgain(ctx context.Context) error { return s.await(ctx, apiReadyAgain) }

// AwaitStandby returns when the apiserver can take requests, and the rest could take the lead.
func (s *Slot) AwaitStandby(ctx context.Context) error {
	return s.await(ctx, slices.Concat([]check{apiReady}, controllersStandBy)...)
}

// AwaitControllers returns when the controllers and the scheduler act.
func (s *Slot) AwaitControllers(ctx context.Context) error { return s.await(ctx, controllersRun...) }

// AwaitFirstWork returns when they have made what a new cluster needs: the default service account,
// and the rules of the view and edit roles.
func (s *Slot) AwaitFirstWork(ctx context.Context) error {
	return s.await(ctx, slices.Concat(controllersRun, firstWorkDone)...)
}

// Ping fails if the apiserver does not answer.
func (s *Slot) Ping(ctx context.Context) error { return s.prober.run(ctx, responsive) }
