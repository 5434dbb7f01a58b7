package throttle

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
)

// Unauthenticated is a connection that counts against its address's limit until a client has logged in on it. That
// keeps clients without credentials from using up the connections of authenticated ones, which may share an address.
type Unauthenticated struct {
	net.Conn
	// OnLogin stops counting the connection as unauthenticated.
	OnLogin func()
}

type connKey struct{}

// UnauthenticatedContext is the ConnContext of a TLS server whose connections are Unauthenticated.
func UnauthenticatedContext(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn.(*tls.Conn).NetConn())
}

// LoggedIn stops counting a request's connection as unauthenticated.
func LoggedIn(r *http.Request) {
	if conn, ok := r.Context().Value(connKey{}).(Unauthenticated); ok {
		conn.OnLogin()
	}
}
