// Package portforward lets a cluster reach ports on this machine, for the kubectl plugin and slipwaytest. It keeps a
// tunnel open, and opens another when that one breaks.
package portforward

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/internal/protocol/tunnel"
)

const (
	openTimeout = 30 * time.Second
	// maxRetryDelay is short, because the cluster's calls fail until the tunnel is back.
	maxRetryDelay = time.Second
	// warningInterval spaces out the warnings about a port on which nothing listens.
	warningInterval = 10 * time.Second
)

// A Port leads from an address in the cluster to one on this machine.
type Port struct {
	tunnel.Target
	// Local is a host:port.
	Local string
}

// Config describes a Forward.
type Config struct {
	// Cluster needs the role admin.
	Cluster *rest.Config
	Ports   []Port
	// ReconnectTimeout is how long the cluster may be unreachable. Zero means no limit.
	ReconnectTimeout time.Duration
	// Log receives a line for each event that the user should know of. It may be called concurrently.
	Log func(message string)
}

// Forward is a running forward.
type Forward struct {
	config Config
	offer  tunnel.Offer
	// warnings has one limiter for each Port.
	warnings []rate.Sometimes

	ready     chan struct{}
	markReady func()
	stop      context.CancelFunc
	done      chan struct{}
	err       error
}

// Start returns once the cluster's calls to all Ports arrive here. ctx limits only that wait. The caller has to Stop
// the Forward.
func Start(ctx context.Context, config Config) (*Forward, error) {
	f := &Forward{config: config, ready: make(chan struct{}), done: make(chan struct{})}
	f.markReady = sync.OnceFunc(func() { close(f.ready) })
	f.offer.ID = rand.Text()
	for _, port := range config.Ports {
		f.offer.Targets = append(f.offer.Targets, port.Target)
		f.warnings = append(f.warnings, rate.Sometimes{Interval: warningInterval})
	}

	conn, err := f.open(ctx)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("%w: if the cluster exists, its keeper is too old to forward: "+
			"ask the operator to run slipway replace-keepers", err)
	}
	if err != nil {
		return nil, err
	}
	runCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
	f.stop = stop
	go func() {
		defer close(f.done)
		f.err = f.run(runCtx, conn)
	}()

	select {
	case <-f.ready:
		return f, nil
	case <-f.done:
		return nil, f.Stop()
	case <-ctx.Done():
		_ = f.Stop() // ctx is the cause
		return nil, fmt.Errorf("wait for the Services' endpoints: %w", context.Cause(ctx))
	}
}

// Done is closed when the Forward has ended: by Stop, because the cluster refuses it, or after the ReconnectTimeout.
func (f *Forward) Done() <-chan struct{} { return f.done }

// Stop ends the Forward. If it had ended by itself, Stop returns why.
func (f *Forward) Stop() error {
	f.stop()
	<-f.done
	return f.err
}

func (f *Forward) open(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	return tunnel.Open(ctx, f.config.Cluster, f.offer)
}

// run returns nil when ctx ends.
func (f *Forward) run(ctx context.Context, conn net.Conn) (err error) {
	server := tunnel.Server{Dial: f.dialLocal, OnReport: f.handleReport}
	retries := backoff.Backoff{Max: maxRetryDelay}
	for {
		start := time.Now()
		server.Serve(ctx, conn)
		backoff.Sleep(ctx, retries.After(time.Since(start))) // in case each tunnel ends at once
		if ctx.Err() != nil {
			return nil //nolint:nilerr // Stop has been called
		}
		f.config.Log("lost the connection to the cluster; reconnecting")
		if conn, err = f.reopen(ctx); conn == nil {
			return err
		}
		f.config.Log("reconnected")
	}
}

// reopen returns neither a connection nor an error if ctx ends.
func (f *Forward) reopen(ctx context.Context) (net.Conn, error) {
	retries := backoff.Backoff{Max: maxRetryDelay}
	for start := time.Now(); backoff.Sleep(ctx, retries.After(0)); {
		conn, err := f.open(ctx)
		switch limit := f.config.ReconnectTimeout; {
		case err == nil:
			return conn, nil
		case ctx.Err() != nil:
		case isRefusal(err):
			return nil, fmt.Errorf("the forward has ended: %w", err)
		case limit > 0 && time.Since(start) > limit:
			return nil, fmt.Errorf("could not reconnect within %s: %w", limit, err)
		}
	}
	return nil, nil
}

// isRefusal reports whether another attempt would fail in the same way.
func isRefusal(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && status.ErrStatus.Code < http.StatusInternalServerError && !apierrors.IsTooManyRequests(err)
}

func (f *Forward) dialLocal(ctx context.Context, position int) (net.Conn, error) {
	if position < 0 || position >= len(f.config.Ports) {
		return nil, errors.New("no such port was offered")
	}
	port := f.config.Ports[position]
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", port.Local)
	if err != nil && ctx.Err() == nil {
		f.warnings[position].Do(func() {
			f.config.Log(fmt.Sprintf("warning: the cluster called %s: %v", port.Target, err))
		})
	}
	return conn, err
}

func (f *Forward) handleReport(problem error) {
	if problem != nil {
		f.config.Log("warning: " + problem.Error())
		return
	}
	f.markReady()
}
