package keeper

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/apistatus"
	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/keeperlink"
	"slipway.dev/slipway/pkg/internal/relay"
	"slipway.dev/slipway/pkg/internal/throttle"
)

// holdTimeout is how long a request waits for a slot that is starting.
const holdTimeout = time.Minute

// route is where requests go now. When it is zero, they wait.
type route struct {
	upstream *upstream
	// refusal, with no upstream, says why waiting is of no use.
	refusal string
}

// handle is where every route ends. who has no User if the request's own token is to decide.
func (k *keeper) handle(w http.ResponseWriter, r *http.Request, who keeperlink.Caller) {
	ctx, leave, refusal := k.gate.enter(r.Context(), who.Address)
	if refusal != nil {
		if apierrors.IsForbidden(refusal) {
			w.Header().Set("Connection", "close")
		}
		apistatus.Write(w, refusal)
		return
	}
	defer leave()
	switch r = r.WithContext(ctx); {
	case r.Method == http.MethodConnect:
		apistatus.Write(w, apistatus.New(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "CONNECT is not allowed"))
	case r.URL.Path == v1alpha1.AuditLogPath:
		serveLog(w, r, who, k.audit)
	case r.URL.Path == v1alpha1.ControlPlaneLogPath:
		serveLog(w, r, who, k.k3sLog)
	case r.URL.Path == v1alpha1.ExternalSecretsLogPath:
		serveLog(w, r, who, k.esoLog)
	default:
		k.forward(w, r, who)
	}
}

func (k *keeper) forward(w http.ResponseWriter, r *http.Request, who keeperlink.Caller) {
	to, refusal := k.awaitUpstream(r.Context())
	if refusal != nil {
		apistatus.Write(w, refusal)
		return
	}
	proxy := httputil.ReverseProxy{
		Rewrite:      func(p *httputil.ProxyRequest) { rewrite(p, who) },
		Transport:    to.transport(r, who.User != ""),
		BufferPool:   relay.Buffers,
		ErrorHandler: proxyError,
		ErrorLog:     relay.Quiet,
		ModifyResponse: func(resp *http.Response) error {
			if resp.StatusCode != http.StatusUnauthorized {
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

func (k *keeper) awaitUpstream(ctx context.Context) (*upstream, *apierrors.StatusError) {
	var giveUp <-chan time.Time
	for {
		now, replaced := k.route.Get()
		if now.upstream != nil {
			return now.upstream, nil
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

func rewrite(p *httputil.ProxyRequest, who keeperlink.Caller) {
	relay.Aim(p, "https", "slot")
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
