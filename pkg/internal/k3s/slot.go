// Package k3s holds what Slipway knows of k3s.
//
//   - Start runs "k3s server" as a slot. ServerArgs turns a cluster's settings into its flags.
//   - Inspect checks a binary, and CheckUpgrade checks a change of version.
//   - IsJoinPath and RewriteAgentConfig cover what an agent asks of its server.
//   - IsContentKey, CloneFilter and TokenFilter decide what a restore or a clone takes from a datastore.
package k3s

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"

	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/process/sandbox"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/internal/storage/datastore"
)

// The headers by which a trusted proxy names a user to the apiserver.
const (
	UserHeader  = "X-Remote-User"
	GroupHeader = "X-Remote-Group"
	// ExtraHeaderPrefix is followed by the percent-encoded key of one of the user's extras.
	ExtraHeaderPrefix = "X-Remote-Extra-"
)

// authProxyName is the only certificate name from which k3s accepts UserHeader and GroupHeader.
const authProxyName = "system:auth-proxy"

// Each slot has its own network namespace, so all slots use the default ports.
const (
	kinePort              = 2379
	supervisorPort        = 6443
	apiServerPort         = 6444
	shimPort              = 6446
	controllerManagerPort = 10257
	schedulerPort         = 10259
)

// ForwardPort is the port on which the keeper listens at each address of ForwardRange.
const ForwardPort = 6447

// ForwardRange holds the endpoint addresses that lead to the keeper, starting at its Addr, the range's first host. They
// are on a slot's loopback. k3s dials such an address directly, because it belongs to no pod or node. Like
// placeholderIP, they are from RFC 5737.
var ForwardRange = netip.MustParsePrefix("192.0.2.129/25")

// Config describes a slot.
type Config struct {
	// Name is "a" or "b".
	Name    string
	Cluster *state.Cluster
	Keys    *state.Keys
	Store   *datastore.Store
	// Log receives k3s's output.
	Log io.Writer
	// Audit receives the audit log, one whole line in each write.
	Audit io.Writer
	// Egress serves the proxy through which the apiserver reaches OIDC issuers and webhooks that have a URL. It
	// returns when the listener is closed.
	Egress func(net.Listener)
	// Forward serves the connections to ForwardRange. It returns when the listener is closed.
	Forward func(net.Listener)
	// KeepOpen is passed on to the sandbox.Spec.
	KeepOpen *os.File
	// Standby is true for the second slot of a roll, which becomes the leader when the first has ended.
	Standby bool
}

// Slot is a running k3s.
type Slot struct {
	store     *datastore.Store
	box       *sandbox.Sandbox
	stopKine  func()
	stopShim  func()
	errors    errorRecorder
	serverCA  pki.Pair
	proxyCert tls.Certificate
	prober    *prober
	collector *collector
}

func hostname(slot string) string { return "slot-" + slot }

// Start starts a slot. It does not wait for the slot to serve.
func Start(config Config) (*Slot, error) {
	kine, err := pki.NewLink("slipway-kine")
	if err != nil {
		return nil, err
	}
	proxyCert, err := config.Keys.RequestHeaderCA.IssueTLS(pki.Leaf{Name: authProxyName})
	if err != nil {
		return nil, err
	}
	in := InputsOf(config.Cluster)
	files, err := slotFiles(in.Settings, config.Keys, kine)
	if err != nil {
		return nil, fmt.Errorf("prepare the slot's files: %w", err)
	}

	s := &Slot{store: config.Store, serverCA: config.Keys.ServerCA, proxyCert: proxyCert}
	electionArgs, electionEnv := leaderElection(config.Standby)
	s.box, err = sandbox.Start(sandbox.Spec{
		Program:     in.Release.Binary,
		Name:        "k3s",
		Args:        append(ServerArgs(in), electionArgs...),
		Env:         append(serverEnv(in), electionEnv...),
		Hostname:    hostname(config.Name),
		Files:       files,
		Owner:       string(in.ID),
		Listen:      []uint16{kinePort, shimPort},
		ListenUnix:  []string{egressSocket, collectorSocket},
		ListenRange: sandbox.Range{Addresses: ForwardRange, Port: ForwardPort},
		Output:      tunnelNoiseFilter{io.MultiWriter(s.errors.writer(), config.Log)},
		Stdout:      splitAuditLog(config.Audit, config.Log),
		KeepOpen:    config.KeepOpen,
	})
	if err != nil {
		return nil, err
	}

	s.stopKine = config.Store.Serve(s.box.Listeners[0], kine.Server)
	s.stopShim = s.serveShim(s.box.Listeners[1], kine.Server)
	go config.Egress(s.box.Listeners[2])
	s.collector = &collector{in: in, pid: s.box.PID}
	go s.collector.accept(s.box.Listeners[3])
	go config.Forward(s.box.Listeners[4])
	s.prober = newProber(s)
	return s, nil
}

// PID returns k3s's process id on the host.
func (s *Slot) PID() int { return s.box.PID }

// Done is closed when k3s has ended.
func (s *Slot) Done() <-chan struct{} { return s.box.Done() }

// Err returns why k3s ended, from its log if that gives a cause. Call it only after Done is closed.
func (s *Slot) Err() error {
	if fatal, _ := s.errors.get(); fatal != "" {
		return fmt.Errorf("k3s ended: %s", fatal)
	}
	return fmt.Errorf("k3s ended: %w", cmp.Or(s.box.Err(), io.EOF))
}

// LastError returns the last error that k3s logged, or "".
func (s *Slot) LastError() string {
	_, last := s.errors.get()
	return last
}

// Stop kills k3s with SIGKILL. k3s would drain no request after SIGTERM either, and it would remove the address that
// both slots share from the kubernetes Endpoints.
func (s *Slot) Stop() {
	s.box.Kill()
	s.stopKine()
	s.stopShim()
	s.prober.close()
	s.collector.close()
}

// DialAPI connects to the apiserver.
func (s *Slot) DialAPI(ctx context.Context, _, _ string) (net.Conn, error) {
	return s.box.Dial(ctx, apiServerPort)
}

// DialSupervisor connects to k3s's supervisor, which trusts the same identity headers as the apiserver. Send it only
// requests whose path passes IsJoinPath.
func (s *Slot) DialSupervisor(ctx context.Context, _, _ string) (net.Conn, error) {
	return s.box.Dial(ctx, supervisorPort)
}

// TLS returns the settings for a connection to the apiserver. With trustHeaders, the client shows the request-header
// certificate, so the apiserver trusts the UserHeader and GroupHeader of every request on the connection.
func (s *Slot) TLS(trustHeaders bool) *tls.Config {
	config := &tls.Config{RootCAs: s.serverCA.Pool(), ServerName: "localhost", MinVersion: tls.VersionTLS13}
	if trustHeaders {
		config.Certificates = []tls.Certificate{s.proxyCert}
	}
	return config
}
