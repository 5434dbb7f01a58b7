// Package peer is the protocol between the hosts of an installation.
//
// A host dials another's shared port with ServerName, and both ends show a certificate from the installation's peer CA.
// The caller sends a Request and gets a reply, each as a line of JSON. If the reply has no error, the rest of the
// connection carries what was requested. A release may add operations and fields.
package peer

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"slipway.dev/slipway/pkg/internal/network/pki"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
)

// ServerName is the TLS server name of the protocol. It cannot select a cluster, because no id has a hyphen.
const ServerName = "other-host." + state.DefaultDomain

// OpFetch asks for the folder of a cluster that is Moving, as a tar archive. To ask for a connection to a keeper, a
// host sends keeperlink's OpDirect, OpNode or OpAuthProxy.
const OpFetch keeperlink.Op = "fetch"

// OpVaultAudit asks for the host's part of a Vault's audit log. It names no cluster.
const OpVaultAudit keeperlink.Op = "vault-audit"

const (
	// dialTimeout is short, because a frozen host accepts a connection and never answers.
	dialTimeout = 3 * time.Second
	// ReplyTimeout is how long a host may take to reply, which includes starting a keeper.
	ReplyTimeout = 10 * time.Second
	maxLine      = 4 << 10
)

// ErrNotHere means that the host cannot serve the cluster now.
var ErrNotHere = errors.New("the host does not have the cluster")

// Request is the first message on a connection.
type Request struct {
	Op keeperlink.Op `json:"op"`
	ID state.ID      `json:"id"`
	// Client is the address that a proxied connection comes from.
	Client netip.AddrPort `json:"client,omitzero"`
	// Epoch identifies the move that an OpFetch belongs to.
	Epoch int64 `json:"epoch,omitempty"`
}

type reply struct {
	Error   string `json:"error,omitempty"`
	NotHere bool   `json:"notHere,omitempty"`
}

// Identity holds the certificates with which a host authenticates to other hosts.
type Identity struct{ client, server *tls.Config }

// NewIdentity issues a new Identity, whose keys never leave this process.
func NewIdentity(host *state.Host) (*Identity, error) {
	client, clientErr := host.PeerCA.IssueTLS(pki.Leaf{Name: host.Name})
	server, serverErr := host.PeerCA.IssueTLS(pki.Leaf{Name: host.Name, Hosts: []string{ServerName}})
	return &Identity{
		client: &tls.Config{
			MinVersion:                  tls.VersionTLS13,
			ServerName:                  ServerName,
			RootCAs:                     host.PeerCA.Pool(),
			Certificates:                []tls.Certificate{client},
			DynamicRecordSizingDisabled: true,
		},
		server: &tls.Config{
			MinVersion:                  tls.VersionTLS13,
			ClientAuth:                  tls.RequireAndVerifyClientCert,
			ClientCAs:                   host.PeerCA.Pool(),
			Certificates:                []tls.Certificate{server},
			DynamicRecordSizingDisabled: true,
			SessionTicketsDisabled:      true,
		},
	}, errors.Join(clientErr, serverErr)
}

// Dial returns a connection on which the front at address has granted a request.
func (i *Identity) Dial(ctx context.Context, address string, request Request) (net.Conn, error) {
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: i.client}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("reach the host at %s: %w", address, err)
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := exchange(conn, request); err != nil {
		conn.Close()
		return nil, fmt.Errorf("ask the host at %s: %w", address, err)
	}
	return conn, nil
}

// exchange sends a request, and returns nil if the reply grants it.
func exchange(conn net.Conn, request Request) error {
	_ = conn.SetDeadline(time.Now().Add(ReplyTimeout + dialTimeout)) // if this fails, so does the write
	if err := json.NewEncoder(conn).Encode(request); err != nil {
		return err
	}
	var answer reply
	switch err := readLine(conn, &answer); {
	case err != nil:
		return err
	case answer.NotHere:
		return ErrNotHere
	case answer.Error != "":
		return errors.New(answer.Error)
	}
	return conn.SetDeadline(time.Time{})
}

// Accept reads another host's request. The caller answers it with Reply, on the returned connection.
func (i *Identity) Accept(raw net.Conn) (_ net.Conn, request Request, err error) {
	conn := tls.Server(raw, i.server)
	if err = conn.SetDeadline(time.Now().Add(dialTimeout)); err == nil {
		err = readLine(conn, &request)
	}
	if err == nil && request.Op != OpVaultAudit {
		_, err = state.ParseID(string(request.ID))
	}
	return conn, request, errors.Join(err, conn.SetDeadline(time.Time{}))
}

// Reply grants a request if refusal is nil. Otherwise it sends the refusal, and also returns it.
func Reply(conn net.Conn, refusal error) error {
	answer := reply{NotHere: errors.Is(refusal, ErrNotHere)}
	if refusal != nil {
		answer.Error = fmt.Sprintf("%.500s", refusal)
	}
	return errors.Join(refusal, json.NewEncoder(conn).Encode(answer))
}

// readLine decodes a line of JSON. It reads byte by byte, so that it consumes nothing after the line.
func readLine(conn net.Conn, into any) error {
	line := make([]byte, maxLine)
	for n := range line {
		if _, err := conn.Read(line[n : n+1]); err != nil {
			return err
		}
		if line[n] == '\n' {
			return json.Unmarshal(line[:n], into)
		}
	}
	return errors.New("the line is too long")
}
