package lifecycle

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/test/bufconn"

	"slipway.dev/slipway/pkg/internal/k3s"
	"slipway.dev/slipway/pkg/internal/network/relay"
	"slipway.dev/slipway/pkg/internal/network/watchend"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/state"
)

// behavior is what every k3s with certain settings does. A test encodes it at the end of the settings' RestartedAt.
type behavior string

const (
	works       behavior = "works"
	exits       behavior = "exits"
	hangs       behavior = "hangs"
	cannotStart behavior = "cannot start"
)

func behaviorOf(cluster *state.Cluster) behavior {
	_, suffix, _ := strings.Cut(cluster.RestartedAt, ": ")
	return behavior(suffix)
}

// These are the ages at which a fake k3s exits, serves its API, and runs its controllers.
const (
	exitTime     = time.Second
	apiTime      = 2 * time.Second
	electionTime = 5 * time.Second
)

// fakeProcess is a k3s that runs on synctest's clock, with connections in memory.
type fakeProcess struct {
	config    k3s.Config
	pid       int
	startTime time.Time
	listener  *bufconn.Listener

	// alive is canceled by exit.
	alive context.Context
	exit  context.CancelFunc
	// hung and frozen make the process answer nothing. The test hangs a process, and the keeper freezes it.
	hung, frozen atomic.Bool
	// cpuTime is what the test says that the process has used, and load is what the keeper has last set.
	cpuTime, load atomic.Int64
	// stopped is true once the keeper has called Stop.
	stopped atomic.Bool
	// electionPaused is true from the return of HoldLeaseAttempt until its release.
	electionPaused atomic.Bool
	// onStop is called by Stop, if it is set.
	onStop atomic.Pointer[func()]
}

func startFakeProcess(config k3s.Config, pid int, certificate tls.Certificate) *fakeProcess {
	p := &fakeProcess{config: config, pid: pid, startTime: time.Now(), listener: bufconn.Listen(16 << 10)}
	p.alive, p.exit = context.WithCancel(context.Background())
	server := &http.Server{
		Handler:   p,
		ErrorLog:  relay.DiscardLog,
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}, SessionTicketsDisabled: true},
	}
	go func() { _ = server.ServeTLS(p.listener, "", "") }()
	context.AfterFunc(p.alive, func() {
		server.Close()
		p.listener.Close()
	})

	switch behaviorOf(config.Cluster) {
	case exits:
		time.AfterFunc(exitTime, p.exit)
	case hangs:
		p.hung.Store(true)
	}
	return p
}

func (p *fakeProcess) healthy() bool { return p.alive.Err() == nil && !p.hung.Load() }

func (p *fakeProcess) PID() int              { return p.pid }
func (p *fakeProcess) Done() <-chan struct{} { return p.alive.Done() }
func (p *fakeProcess) Err() error            { return errors.New("k3s ended") }
func (p *fakeProcess) LastError() string     { return "" }

func (p *fakeProcess) Stop() {
	if call := p.onStop.Swap(nil); call != nil {
		(*call)()
	}
	p.exit()
	p.stopped.Store(true)
}

func (p *fakeProcess) AwaitAPI(ctx context.Context) error          { return p.awaitAge(ctx, apiTime) }
func (p *fakeProcess) AwaitRestartedAPI(ctx context.Context) error { return p.awaitAge(ctx, apiTime) }
func (p *fakeProcess) AwaitStandby(ctx context.Context) error      { return p.awaitAge(ctx, apiTime) }
func (p *fakeProcess) AwaitControllers(ctx context.Context) error {
	return p.awaitAge(ctx, electionTime)
}
func (p *fakeProcess) AwaitDefaults(ctx context.Context) error { return p.awaitAge(ctx, electionTime) }
func (p *fakeProcess) Ping(ctx context.Context) error          { return p.awaitAge(ctx, 0) }

func (p *fakeProcess) AwaitAllControllers(ctx context.Context) error { return p.AwaitControllers(ctx) }
func (p *fakeProcess) CPUTime() time.Duration                        { return time.Duration(p.cpuTime.Load()) }

func (p *fakeProcess) SetLoad(load k3s.Load) error {
	if !p.healthy() {
		return os.ErrDeadlineExceeded
	}
	p.load.Store(int64(load))
	return nil
}

// HoldLeaseAttempt takes a second, in which anything may happen to either slot.
func (p *fakeProcess) HoldLeaseAttempt(ctx context.Context) func() {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = p.awaitAge(ctx, time.Since(p.startTime)+time.Second) // HoldLeaseAttempt cannot fail
	p.electionPaused.Store(true)
	return func() { p.electionPaused.Store(false) }
}

// awaitAge returns nil when the process reaches the age, if it is healthy then.
func (p *fakeProcess) awaitAge(ctx context.Context, age time.Duration) error {
	reached := time.After(age - time.Since(p.startTime))
	for {
		select {
		case <-reached:
			if p.healthy() && !p.frozen.Load() {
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
	// P-256 is the fastest curve under the race detector.
	return &tls.Config{InsecureSkipVerify: true, CurvePreferences: []tls.CurveID{tls.CurveP256}}
}

// ServeHTTP is the apiserver of a cluster that holds only the default namespace. A request takes as long as its
// parameter "takes" says.
func (p *fakeProcess) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const list = `{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadataList",` +
		`"metadata":{"resourceVersion":"1"},"items":[%s]}`
	takes, _ := time.ParseDuration(r.URL.Query().Get("takes"))
	body, err := io.ReadAll(r.Body)
	if err != nil || p.awaitAge(r.Context(), time.Since(p.startTime)+takes) != nil {
		panic(http.ErrAbortHandler)
	}

	w.Header().Set("Content-Type", "application/json")
	switch isList := strings.Contains(r.Header.Get("Accept"), "MetadataList"); {
	case r.URL.Query().Has("sendInitialEvents"): // the client then falls back to a list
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

// pageOutTime is how long a fakeFreezer takes to page a cluster out.
const pageOutTime = time.Second

// fakeFreezer freezes the processes of a world.
type fakeFreezer struct{ w *world }

func (f fakeFreezer) Freeze(pid int) (thaw func() error, err error) {
	f.w.mu.Lock()
	defer f.w.mu.Unlock()
	p := f.w.processes[pid-1]
	p.frozen.Store(true)
	return func() error {
		p.frozen.Store(false)
		return p.alive.Err()
	}, nil
}

func (f fakeFreezer) CanPageOut() bool { return f.w.hasSwap.Load() }

func (f fakeFreezer) PageOut(ctx context.Context) error {
	if !backoff.Sleep(ctx, pageOutTime) || !f.CanPageOut() {
		return errors.New("the memory has stayed")
	}
	return nil
}

func (fakeFreezer) PageIn(context.Context) {}
