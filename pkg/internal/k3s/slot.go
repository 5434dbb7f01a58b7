// Package k3s knows how to run "k3s server" as a slot: its flags, its files, its traps, and how to
// tell that it serves.
package k3s

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"

	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// Config describes a slot.
type Config struct {
	// Name tells a cluster's slots apart.
	Name string
	// Dir is the slot's own folder. Start empties it.
	Dir     string
	Cluster *state.Cluster
	Keys    *state.Keys
	Store   *datastore.Store
	// Log gets k3s's output.
	Log io.Writer
	// Audit gets the audit log, a whole line with each write.
	Audit io.Writer
	// Egress serves, until the listener is closed, the proxy through which the apiserver reaches
	// webhooks by URL and OIDC issuers.
	Egress func(net.Listener)
	// Hold is kept open until all of the slot's processes have ended.
	Hold *os.File
	// Confine is that of a sandbox.Spec.
	Confine func(pid int)
	// Standby is for a slot that starts beside another, and takes the lead when that has ended.
	Standby bool
}

// Slot is a running k3s.
type Slot struct {
	store    *datastore.Store
	box      *sandbox.Sandbox
	stopKine func()
	stopShim func()
	egress   net.Listener
	cause    *causeWriter
	serverCA pki.Pair
	proxy    tls.Certificate
	prober   *prober
}

func hostname(slot string) string { return "slot-" + slot }

// Start starts a slot. It does not wait for it to serve.
func Start(config Config) (*Slot, error) {
	kine, err := pki.NewLink("slipway-kine")
	if err != nil {
		return nil, err
	}
	proxy, err := config.Keys.RequestHeaderCA.IssueTLS(pki.Leaf{Name: requestHeaderName})
	if err != nil {
		return nil, err
	}
	if err := seed(config, kine); err != nil {
		return nil, fmt.Errorf("write the slot's files: %w", err)
	}
	s := &Slot{store: config.Store, cause: &causeWriter{}, serverCA: config.Keys.ServerCA, proxy: proxy}
	if s.egress, err = fdpass.ListenStream(filepath.Join(config.Dir, egressSocket)); err != nil {
		return nil, err
	}
	electionArgs, electionEnv := election(config.Standby)
	s.box, err = sandbox.Start(sandbox.Spec{
		Program:  config.Cluster.Release.Binary,
		Name:     "k3s",
		Args:     append(serverArgs(config.Cluster), electionArgs...),
		Env:      append(environment(config.Cluster), electionEnv...),
		Hostname: hostname(config.Name),
		Dir:      config.Dir,
		Owner:    string(config.Cluster.ID),
		Listen:   []uint16{kinePort, shimPort},
		Output:   quiet{io.MultiWriter(s.cause, config.Log)},
		Stdout:   &auditSplitter{audit: config.Audit, rest: config.Log},
		Hold:     config.Hold,
		Confine:  config.Confine,
	})
	if err != nil {
		s.egress.Close()
		return nil, err
	}
	go config.Egress(s.egress)
	s.stopKine = config.Store.Serve(s.box.Listeners[0], kine.Server)
	s.stopShim = s.serveShim(s.box.Listeners[1], kine.Server)
	s.prober = newProber(s)
	return s, nil
}

// PID is k3s's process id on the host.
func (s *Slot) PID() int { return s.box.PID }

// Done is closed when k3s has ended.
func (s *Slot) Done() <-chan struct{} { return s.box.Done() }

// Err says why k3s ended, in its own words if it had any, once Done is closed.
func (s *Slot) Err() error {
	if cause := s.cause.String(); cause != "" {
		return fmt.Errorf("k3s ended: %s", cause)
	}
	if err := s.box.Err(); err != nil {
		return fmt.Errorf("k3s ended: %w", err)
	}
	return fmt.Errorf("k3s ended: %w", io.EOF)
}

// LastError returns the last error that k3s logged, or "".
func (s *Slot) LastError() string { return s.cause.lastComplaint() }

// Stop kills k3s. It drains nothing on SIGTERM either, and would then remove the address that a
// cluster's slots share from the kubernetes Endpoints.
func (s *Slot) Stop() {
	s.box.Kill()
	s.stopKine()
	s.stopShim()
	s.egress.Close()
	s.prober.close()
}

// DialAPI connects to the apiserver.
func (s *Slot) DialAPI(ctx context.Context, _, _ string) (net.Conn, error) {
	return s.box.Dial(ctx, apiServerPort)
}

// DialSupervisor connects to k3s's own server, which believes the same identity headers. Only a request
// for which IsJoinPath holds may be sent there.
func (s *Slot) DialSupervisor(ctx context.Context, _, _ string) (net.Conn, error) {
	return s.box.Dial(ctx, supervisorPort)
}

// TLS returns the settings for a connection to the apiserver. With vouch, the apiserver believes
// the UserHeader and GroupHeader of every request on that connection.
func (s *Slot) TLS(vouch bool) *tls.Config {
	config := &tls.Config{RootCAs: s.serverCA.Pool(), ServerName: "localhost", MinVersion: tls.VersionTLS13}
	if vouch {
		config.Certificates = []tls.Certificate{s.proxy}
	}
	return config
}
