package keeper

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/test/bufconn"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/watchend"
)

// fate is what becomes of each k3s that is started with some settings. It is the end of their restartedAt.
type fate string

const (
	works       fate = "works"
	exits       fate = "exits"
	hangs       fate = "hangs"
	cannotStart fate = "cannot start"
)

func fateOf(restartedAt string) fate {
	_, f, _ := strings.Cut(restartedAt, ": ")
	return fate(f)
}

// These are how long after its start a k3s exits, has an API, and has controllers.
const exitTime, apiTime, leadTime = time.Second, 2 * time.Second, 5 * time.Second

// fakeProcess stands for a k3s, on synctest's clock and on connections in memory.
type fakeProcess struct {
	config  k3s.Config
	pid     int
	started time.Time
	// frozen is true for one that answers nothing, and stopped once the keeper has called Stop.
	frozen, stopped atomic.Bool
	// holds is true from when its try for the lead has been caught until the answer is released.
	holds atomic.Bool
	// onStop is called by Stop, if it is set.
	onStop atomic.Pointer[func()]

	life     context.Context
	end      context.CancelFunc
	listener *bufconn.Listener
}

func startFakeProcess(config k3s.Config, pid int, certificate tls.Certificate) *fakeProcess {
	p := &fakeProcess{config: config, pid: pid, started: time.Now(), listener: bufconn.Listen(16 << 10)}
	p.life, p.end = context.WithCancel(context.Background())
	server := &http.Server{Handler: p, ErrorLog: relay.DiscardLog, TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}, SessionTicketsDisabled: true}}
	go func() { _ = server.ServeTLS(p.listener, "", "") }()
	context.AfterFunc(p.life, func() { server.Close(); p.listener.Close() })
	switch fateOf(config.Cluster.RestartedAt) {
	case exits:
		time.AfterFunc(exitTime, p.end)
	case hangs:
		p.frozen.Store(true)
	}
	return p
}

func (p *fakeProcess) sound() bool { return p.life.Err() == nil && !p.frozen.Load() }

func (p *fakeProcess) PID() int              { return p.pid }
func (p *fakeProcess) Done() <-chan struct{} { return p.life.Done() }
func (p *fakeProcess) Err() error            { return errors.New("k3s ended") }
func (p *fakeProcess) LastError() string     { return "" }

func (p *fakeProcess) Stop() {
	if call := p.onStop.Swap(nil); call != nil {
		(*call)()
	}
	p.end()
	p.stopped.Store(true)
}

func (p *fakeProcess) AwaitAPI(ctx context.Context) error         { return p.await(ctx, apiTime) }
func (p *fakeProcess) AwaitAPIAgain(ctx context.Context) error    { return p.await(ctx, apiTime) }
func (p *fakeProcess) AwaitStandby(ctx context.Context) error     { return p.await(ctx, apiTime) }
func (p *fakeProcess) AwaitControllers(ctx context.Context) error { return p.await(ctx, leadTime) }
func (p *fakeProcess) AwaitFirstWork(ctx context.Context) error   { return p.await(ctx, leadTime) }
func (p *fakeProcess) Ping(ctx context.Context) error             { return p.await(ctx, 0) }

// CatchTry takes a second, in which anything may happen to either slot.
func (p *fakeProcess) CatchTry(ctx context.Context) func() {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = p.await(ctx, time.Since(p.started)+time.Second) // it has no outcome
	p.holds.Store(true)
	return func() { p.holds.Store(false) }
}

// await returns nil once the process is so old, and sound.
func (p *fakeProcess) await(ctx context.Context, age time.Duration) error {
	for old := time.After(age - time.Since(p.started)); ; {
		select {
		case <-old:
			if p.sound() {
				return nil
			}
		case <-p.Done():
			return p.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (p *fakeProcess) DialAPI(ctx context.Context, _, _ string) (net.Conn, error) {
	return p.listener.DialContext(ctx)
}

func (p *fakeProcess) DialSupervisor(ctx context.Context, _, _ string) (net.Conn, error) {
	return p.listener.DialContext(ctx)
}

func (p *fakeProcess) TLS(bool) *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, CurvePreferences: []tls.CurveID{tls.CurveP256}} // the quickest under -race
}

// ServeHTTP is the apiserver of a cluster that holds only the default namespace. /work takes as long as it is told to.
func (p *fakeProcess) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const list = `{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadataList","metadata":{"resourceVersion":"1"},"items":[%s]}`
	takes, _ := time.ParseDuration(r.URL.Query().Get("takes"))
	body, err := io.ReadAll(r.Body)
	if err != nil || p.await(r.Context(), time.Since(p.started)+takes) != nil {
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("Content-Type", "application/json")
	switch isList := strings.Contains(r.Header.Get("Accept"), "MetadataList"); {
	case r.URL.Query().Has("sendInitialEvents"): // the client then lists
		w.WriteHeader(http.StatusBadRequest)
	case watchend.IsWatch(r):
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	case r.Method == http.MethodPost:
		_, _ = w.Write(body)
	case isList && r.URL.Path == "/api/v1/namespaces":
		fmt.Fprintf(w, list, `{"metadata":{"name":"default"}}`)
	case isList, strings.HasSuffix(r.URL.Path, "/customresourcedefinitions"):
		fmt.Fprintf(w, list, "")
	case r.URL.Path != "/work":
		w.WriteHeader(http.StatusNotFound)
	}
}
