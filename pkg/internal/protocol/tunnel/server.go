package tunnel

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"

	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/network/connlistener"
)

// maxMessageBytes limits what is read of a refusal or a report.
const maxMessageBytes = 16 << 10

// Open sends an Offer to a cluster, and returns the connection for a Server. ctx limits only the request. A refusal is
// an API error.
func Open(ctx context.Context, config *rest.Config, offer Offer) (net.Conn, error) {
	config = rest.CopyConfig(config)
	config.NextProtos = []string{"http/1.1"} // HTTP/2 has no upgrades
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(offer)
	if err != nil {
		return nil, err
	}

	var conn net.Conn
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { conn = info.Conn }}
	query := url.Values{offerParameter: {string(encoded)}}
	address := strings.TrimSuffix(config.Host, "/") + Path + "?" + query.Encode()
	req, err := http.NewRequestWithContext(httptrace.WithClientTrace(ctx, trace), http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Connection", "Upgrade")
	req.Header.Set("Upgrade", upgradeProtocol)
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return upgradedConn{conn, resp.Body}, nil
	}

	defer resp.Body.Close()
	return nil, apistatus.FromResponse(resp)
}

// upgradedConn reads through the response's body, which may have buffered the first bytes.
type upgradedConn struct {
	net.Conn
	body io.Reader
}

func (c upgradedConn) Read(p []byte) (int, error) { return c.body.Read(p) }

// Server is the user's end of a tunnel. Its functions are called concurrently.
type Server struct {
	// Dial connects to the local port for the Target at a position in the Offer. It has to check the position.
	Dial func(ctx context.Context, position int) (net.Conn, error)
	// OnReport receives what the keeper passes to Client.Report.
	OnReport func(problem error)
}

// Serve serves a connection from Open until it breaks or ctx ends, and closes it.
func (s Server) Serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	listener := connlistener.New()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+connectPath+"{position}", s.serveConnect)
	mux.HandleFunc("POST "+statusPath, s.serveStatus)
	server := &http.Server{ //nolint:gosec // its one connection has pings
		Handler:        mux,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				listener.Close()
			}
		},
	}
	server.Protocols, server.HTTP2 = http2Only()
	go listener.Deliver(conn)
	_ = server.Serve(listener) // it returns when the listener is closed
}

func (s Server) serveConnect(w http.ResponseWriter, r *http.Request) {
	position, err := strconv.Atoi(r.PathValue("position"))
	if err != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	local, err := s.Dial(r.Context(), position)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer local.Close()
	defer context.AfterFunc(r.Context(), func() { local.Close() })()
	go func() {
		_, _ = io.Copy(local, r.Body) // an error ends the connection, as EOF does
		local.Close()
	}()

	out := flushingWriter{w}
	if _, err := out.Write(nil); err == nil { // this sends the headers
		_, _ = io.Copy(out, local)
	}
}

func (s Server) serveStatus(_ http.ResponseWriter, r *http.Request) {
	switch message, err := io.ReadAll(io.LimitReader(r.Body, maxMessageBytes)); {
	case err != nil: // the tunnel has broken, and the next one brings a new report
	case len(message) > 0:
		s.OnReport(errors.New(string(message)))
	default:
		s.OnReport(nil)
	}
}

type flushingWriter struct{ w http.ResponseWriter }

func (f flushingWriter) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}
