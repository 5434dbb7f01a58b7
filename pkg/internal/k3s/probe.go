package k3s

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"
)

// minProbeInterval is how often a starting k3s is probed at first. k3s announces none of the steps of its start.
const minProbeInterval = 50 * time.Millisecond

// probe is a GET that has to return 200, with want in its body.
type probe struct {
	port uint16
	path string
	want string
}

var (
	apiReady = probe{port: apiServerPort, path: "/readyz"}
	// apiReadyAfterRestart skips two post-start hooks. Each waits for a second, and then finds that its objects already
	// exist.
	apiReadyAfterRestart = probe{port: apiServerPort, path: "/readyz?exclude=poststarthook/rbac/bootstrap-roles" +
		"&exclude=poststarthook/scheduling/bootstrap-system-priority-classes"}
	// apiLive avoids the full /livez, which also fails when the disk is slow. A restart would not fix that.
	apiLive = probe{port: apiServerPort, path: "/livez/ping"}

	// schedulerReady and controllerManagerHealthy pass without leader election, as soon as the component has accepted
	// its settings. The scheduler also has to have synced its informers.
	schedulerReady           = probe{port: schedulerPort, path: "/readyz"}
	controllerManagerHealthy = probe{port: controllerManagerPort, path: "/healthz"}
	// controllersStarted looks for a controller's health check, which is listed only once the controller manager leads
	// and has built all controllers. Unlike a trial write, it cannot be failed by a tenant's webhook or quota.
	controllersStarted = probe{controllerManagerPort, "/healthz?verbose", "[+]serviceaccount"}

	// k3sLeads passes once k3s's own controllers have started, which they do beside the others.
	k3sLeads = probe{port: apiServerPort, path: "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/k3s"}

	// defaultAccountExists matters because every pod in the default namespace is refused until then.
	defaultAccountExists = probe{port: apiServerPort, path: "/api/v1/namespaces/default/serviceaccounts/default"}
	// The aggregated roles start empty. The edit role is filled in two steps, the second from the view role.
	viewAggregated = probe{apiServerPort, "/apis/rbac.authorization.k8s.io/v1/clusterroles/view", `"pods/log"`}
	editAggregated = probe{apiServerPort, "/apis/rbac.authorization.k8s.io/v1/clusterroles/edit", `"pods/log"`}
)

// AwaitAPI returns when the apiserver is ready.
func (s *Slot) AwaitAPI(ctx context.Context) error { return s.await(ctx, apiReady) }

// AwaitRestartedAPI is a faster AwaitAPI, for a cluster that has served before with this version and these settings.
func (s *Slot) AwaitRestartedAPI(ctx context.Context) error {
	return s.await(ctx, apiReadyAfterRestart)
}

// AwaitStandby returns when the apiserver is ready, and the controller manager and the scheduler are ready to lead.
func (s *Slot) AwaitStandby(ctx context.Context) error {
	return s.await(ctx, apiReady, controllerManagerHealthy, schedulerReady)
}

// AwaitControllers returns when the controllers and the scheduler run.
func (s *Slot) AwaitControllers(ctx context.Context) error {
	return s.await(ctx, controllersStarted, schedulerReady)
}

// AwaitAllControllers is AwaitControllers, and also waits for k3s's own controllers.
func (s *Slot) AwaitAllControllers(ctx context.Context) error {
	return s.await(ctx, controllersStarted, schedulerReady, k3sLeads)
}

// AwaitDefaults returns when the controllers run, and have created what a new cluster needs: the default service
// account, and the rules of the view and edit roles.
func (s *Slot) AwaitDefaults(ctx context.Context) error {
	return s.await(ctx, controllersStarted, schedulerReady, defaultAccountExists, viewAggregated, editAggregated)
}

// Ping returns an error if the apiserver does not answer.
func (s *Slot) Ping(ctx context.Context) error { return s.prober.run(ctx, apiLive) }

// await repeats each probe in turn until it passes. The interval grows with the time that has been spent.
func (s *Slot) await(ctx context.Context, probes ...probe) error {
	start := time.Now()
	for _, p := range probes {
		for err := s.prober.run(ctx, p); err != nil; err = s.prober.run(ctx, p) {
			select {
			case <-s.Done():
				return s.Err()
			case <-ctx.Done():
				return fmt.Errorf("%w: %w", context.Cause(ctx), err)
			case <-time.After(min(max(minProbeInterval, time.Since(start)/200), time.Second)):
			}
		}
	}
	return nil
}

// prober calls the apiserver as the keeper, and the other components anonymously.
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

func (p *prober) run(ctx context.Context, target probe) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, loopbackURL(target.port)+target.path, nil)
	if err != nil {
		return err
	}
	transport := p.components
	if target.port == apiServerPort {
		transport = p.api
		req.Header.Set(UserHeader, KeeperUser)
		req.Header.Set(GroupHeader, mastersGroup)
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()

	body, err := io.ReadAll(io.LimitReader(resp.Body, 1<<20))
	switch {
	case err != nil:
		return err
	case resp.StatusCode != http.StatusOK:
		return fmt.Errorf("%s on port %d answers %s", target.path, target.port, resp.Status)
	case !bytes.Contains(body, []byte(target.want)):
		return fmt.Errorf("%s on port %d does not list %s", target.path, target.port, target.want)
	}
	return nil
}
