package throttle

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
)

// Unauthenticated is a connection that counts against its address until a client has logged in on it. So
// those with no credential cannot take the room of those with one, who may share an address.
type Unauthenticated struct {
	net.Conn
	// Known stops counting it.
	Known func()
}

type strangerKey struct{}

// UnauthenticatedContext is the ConnContext of a TLS server whose connections are Strangers.
func UnauthenticatedContext(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, strangerKey{}, conn.(*tls.Conn).NetConn())
}

// LoggedIn stops counting a request's connection, if that is a Stranger.
func LoggedIn(r *http.Request) {
	if stranger, ok := r.Context().Value(strangerKey{}).(Unauthenticated); ok {
		stranger.Known()
	}
}
