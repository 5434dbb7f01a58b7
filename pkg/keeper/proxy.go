package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/throttle"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/keeper/internal/tokens"
)

// holdTimeout is how long a request waits for a slot that is starting.
const holdTimeout = time.Minute

// route is where requests go now. When it is zero, they wait.
type route struct {
	upstream *upstream
	// certificatesExpire is the soonest that those of its k3s can.
	certificatesExpire time.Time
	// refusal, with no upstream, says why waiting is of no use.
	refusal string
	// wake is set while the cluster sleeps, and ends woken.
	wake  func()
	woken context.Context
}

// healthChecks are answered for a sleeping cluster, and keep none awake.
var healthChecks = []string{"healthz", "livez", "readyz"}

func isHealthCheck(r *http.Request) bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	return slices.Contains(healthChecks, first)
}

// admit answers a request that may not come in, and then returns no leave.
func (k *keeper) admit(w http.ResponseWriter, r *http.Request, g *gate, who keeperlink.Caller) (_ *http.Request, leave func()) {
	k.sendOn(w, r)
	if r.Method == http.MethodConnect {
		apistatus.Write(w, apistatus.New(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "CONNECT is not allowed"))
		return r, nil
	}
	ctx, left, refusal := g.enter(r.Context(), who.Address)
	if refusal != nil {
		if apierrors.IsForbidden(refusal) {
			w.Header().Set("Connection", "close")
		}
		apistatus.Write(w, refusal)
		return r, nil
	}
	return r.WithContext(ctx), func() {
		k.visitors.touch()
		left()
	}
}

// handle is where the users' routes end. who has no User if the request's own token is to decide.
func (k *keeper) handle(w http.ResponseWriter, r *http.Request, who keeperlink.Caller) {
	if who.IsProvider {
		k.asked.Store(new(time.Now()))
		k.forward(w, r, who, way{})
		return
	}
	r, leave := k.admit(w, r, &k.gate, who)
	if leave == nil {
		return
	}
	defer leave()
	// Its list of credentials may be one that another host has changed since.
	if strings.HasPrefix(r.URL.Path, "/slipway/") && who.User != "" {
		if refusal := k.awaitTenure(r.Context()); refusal != nil {
			refuse(w, refusal)
			return
		}
	}
	switch r.URL.Path {
	case v1alpha1.ImagesPath:
		k.serveImages(w, r, who)
	case v1alpha1.AuditLogPath:
		serveLog(w, r, who, k.audit)
	case v1alpha1.ControlPlaneLogPath:
		serveLog(w, r, who, k.k3sLog)
	case v1alpha1.ExternalSecretsLogPath:
		serveLog(w, r, who, k.esoLog)
	case v1alpha1.SleepPath:
		k.serveSleep(w, r, who)
	default:
		k.forward(w, r, who, way{patient: true})
	}
}

func (k *keeper) forward(w http.ResponseWriter, r *http.Request, who keeperlink.Caller, by way) {
	isUse := !isHealthCheck(r) && !who.IsProvider
	if now, _ := k.route.Get(); now.wake != nil && !isUse {
		if refusal := k.worthWaking(r, who); refusal != nil {
			apistatus.Write(w, refusal)
		} else {
			fmt.Fprint(w, "ok")
		}
		return
	}
	// A token counts as use once the apiserver has accepted it.
	used := func() {}
	defer func() { used() }()
	if isUse && who.User != "" {
		used = k.use.begin(who.User)
	} else if isUse {
		defer k.use.undecided()()
	}
	to, refusal := k.awaitUpstream(r.Context(), func() *apierrors.StatusError { return k.worthWaking(r, who) })
	if refusal != nil {
		refuse(w, refusal)
		return
	}
	leave := sync.OnceFunc(to.leave)
	defer leave()
	if refusal = k.awaitTenure(r.Context()); refusal == nil {
		refusal = k.refusalForSize(r, who)
	}
	if refusal != nil {
		refuse(w, refusal)
		return
	}
	by.upstream, by.vouch = to, who.User != ""
	if by.supervisor && r.URL.Path == k3s.TunnelPath { // the agent then dials the next slot
		ctx, end := context.WithCancel(r.Context())
		defer end()
		defer context.AfterFunc(to.retiring, end)()
		r = r.WithContext(ctx)
	}
	var transport http.RoundTripper = by
	if !who.IsProvider {
		transport = k.overdue.Load().Wrap(by, k.api.Names)
	}
	proxy := httputil.ReverseProxy{
		Rewrite:      func(p *httputil.ProxyRequest) { rewrite(p, who) },
		Transport:    transport,
		BufferPool:   relay.BufferPool,
		ErrorHandler: proxyError,
		ErrorLog:     relay.DiscardLog,
		ModifyResponse: func(resp *http.Response) error {
			if resp.StatusCode == http.StatusSwitchingProtocols {
				leave() // it has no end that a roll could wait for
			}
			if by.supervisor && r.URL.Path == k3s.ConfigPath && resp.StatusCode == http.StatusOK {
				cluster, _ := k.desired.Get()
				return k3s.AgentConfig(resp, cluster.Nodes)
			}
			if resp.StatusCode != http.StatusUnauthorized {
				if isUse && who.User == "" {
					used = k.use.begin(tokens.Subject(relay.Token(r)))
				}
				throttle.LoggedIn(r)
				return nil
			}
			if tooMany := k.gate.failures.Count(who.Address); tooMany != nil {
				return tooMany
			}
			return nil
		},
	}
	proxy.ServeHTTP(w, r)
}

// awaitUpstream returns a slot that the caller has entered. It wakes a sleeping cluster, if mayWake agrees.
func (k *keeper) awaitUpstream(ctx context.Context, mayWake func() *apierrors.StatusError) (*upstream, *apierrors.StatusError) {
	var giveUp <-chan time.Time
	for {
		now, replaced := k.route.Get()
		if now.upstream != nil && now.upstream.enter() {
			return now.upstream, nil
		}
		if now.wake != nil {
			if refusal := mayWake(); refusal != nil {
				return nil, refusal
			}
			now.wake()
		}
		if now.refusal != "" {
			return nil, apierrors.NewServiceUnavailable(now.refusal)
		}
		if giveUp == nil {
			giveUp = time.After(holdTimeout)
		}
		select {
		case <-replaced:
			continue
		case <-ctx.Done():
		case <-giveUp:
		}
		return nil, apierrors.NewServiceUnavailable("the control plane is still starting: try again")
	}
}

// worthWaking refuses a caller who could not log in, so that no stranger starts k3s.
func (k *keeper) worthWaking(r *http.Request, who keeperlink.Caller) *apierrors.StatusError {
	if who.IsProvider {
		return apierrors.NewServiceUnavailable("the cluster sleeps")
	} else if who.User != "" {
		return nil
	}
	err := tokens.ErrInvalid
	if keys, _ := k.keys.Get(); keys != nil {
		cluster, _ := k.desired.Get()
		err = k.tokens.Check(r.Context(), relay.Token(r), keys.ServiceAccountKey, cluster.APIServer.OIDC)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, tokens.ErrInvalid):
		return cmp.Or(k.gate.failures.Count(who.Address), apierrors.NewUnauthorized("Unauthorized"))
	default:
		slog.Warn("fetch the OIDC issuer's keys", "error", err)
		return apierrors.NewServiceUnavailable("the cluster sleeps, and its OIDC issuer's keys cannot be fetched to check this token: try again, or use a Credential")
	}
}

func rewrite(p *httputil.ProxyRequest, who keeperlink.Caller) {
	relay.Rewrite(p, "https", "slot")
	p.Out.Header.Set("X-Forwarded-For", who.Address.String())
	if who.User != "" {
		relay.DropTokens(p.Out.Header)
		p.Out.Header.Set(k3s.UserHeader, who.User)
		p.Out.Header[k3s.GroupHeader] = who.Groups
	}
}

// proxyError sends no Retry-After of its own: the request may have been applied.
func proxyError(w http.ResponseWriter, r *http.Request, err error) {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		refusal = apierrors.NewServiceUnavailable("the control plane did not answer: try again")
		if r.Context().Err() == nil {
			slog.Warn("proxy a request", "method", r.Method, "path", r.URL.Path, "error", err)
		}
	}
	apistatus.Write(w, refusal)
}
