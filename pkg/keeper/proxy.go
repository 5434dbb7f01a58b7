package keeper

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/internal/apistatus"
	"slipway.dev/slipway/pkg/internal/k3s"
)

// holdTimeout is how long a request waits for a slot that is starting.
const holdTimeout = time.Minute

// identity is a user whom the keeper vouches for.
type identity struct {
	user   string
	groups []string
}

// route is where requests go now. When it is zero, they wait.
type route struct {
	upstream *upstream
	// refusal, with no upstream, says why waiting is of no use.
	refusal string
}

// forward proxies a request to the slot, as who, or with the request's own token if who is nil.
func (k *keeper) forward(w http.ResponseWriter, r *http.Request, who *identity) {
	if r.Method == http.MethodConnect {
		apistatus.Write(w, apistatus.New(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "CONNECT is not allowed"))
		return
	}
	to, refusal := k.awaitUpstream(r.Context())
	if refusal != nil {
		apistatus.Write(w, refusal)
		return
	}
	proxy := httputil.ReverseProxy{
		Rewrite:      func(p *httputil.ProxyRequest) { rewrite(p, who) },
		Transport:    to.transport(r, who != nil),
		BufferPool:   &copyBuffers,
		ErrorHandler: proxyError,
		ErrorLog:     discardLog,
	}
	proxy.ServeHTTP(w, r)
}

func (k *keeper) awaitUpstream(ctx context.Context) (*upstream, *apierrors.StatusError) {
	var giveUp <-chan time.Time
	for {
		now, replaced := k.route.get()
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

func rewrite(p *httputil.ProxyRequest, who *identity) {
	p.Out.URL.Scheme, p.Out.URL.Host = "https", "slot"
	// ReverseProxy drops the parameters that it cannot parse, but only the apiserver reads them.
	p.Out.URL.RawQuery = p.In.URL.RawQuery
	header := p.Out.Header
	for name := range header {
		if strings.HasPrefix(name, "X-Remote-") || strings.HasPrefix(name, "X-Forwarded-") || name == "X-Real-Ip" {
			delete(header, name)
		}
	}
	if client, _, err := net.SplitHostPort(p.In.RemoteAddr); err == nil {
		header.Set("X-Forwarded-For", client)
	}
	if who != nil {
		header.Del("Authorization")
		header.Set(k3s.UserHeader, who.user)
		header[k3s.GroupHeader] = who.groups
	}
}

// proxyError sends no Retry-After: the request may have been applied.
func proxyError(w http.ResponseWriter, r *http.Request, err error) {
	if r.Context().Err() == nil {
		slog.Warn("proxy a request", "method", r.Method, "path", r.URL.Path, "error", err)
	}
	apistatus.Write(w, apierrors.NewServiceUnavailable("the control plane did not answer: try again"))
}

// discardLog is for ReverseProxy's own complaints, which are about clients that left.
var discardLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)

const copyBufferSize = 32 << 10

var copyBuffers bufferPool

type bufferPool struct{ pool sync.Pool }

func (b *bufferPool) Get() []byte {
	if buf, ok := b.pool.Get().(*[copyBufferSize]byte); ok {
		return buf[:]
	}
	return make([]byte, copyBufferSize)
}

func (b *bufferPool) Put(buf []byte) { b.pool.Put((*[copyBufferSize]byte)(buf)) }
