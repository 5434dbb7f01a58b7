package front

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"time"
)

// maxClientHello bounds what is read from a client before it is routed. A ClientHello with post-quantum keys and a
// session ticket is about 3 KB.
const maxClientHello = 32 << 10

// errHelloRead aborts the handshake as soon as the server name is known.
var errHelloRead = errors.New("the ClientHello has been read")

// readClientHello returns the server name that a client asks for, and all the bytes that were read to learn it.
// crypto/tls does the parsing, so the front and the keeper cannot disagree about the name.
func readClientHello(ctx context.Context, conn net.Conn, timeout time.Duration) (string, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	var (
		serverName string
		consumed   bytes.Buffer
	)
	config := &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		serverName = hello.ServerName
		return nil, errHelloRead
	}}
	reader := io.TeeReader(io.LimitReader(conn, maxClientHello), &consumed)
	if err := tls.Server(readOnlyConn{conn, reader}, config).HandshakeContext(ctx); !errors.Is(err, errHelloRead) {
		return "", nil, err
	}
	return serverName, consumed.Bytes(), nil
}

// readOnlyConn discards writes, so that the client sees nothing of the aborted handshake.
type readOnlyConn struct {
	net.Conn
	reader io.Reader
}

func (c readOnlyConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
func (readOnlyConn) Write(p []byte) (int, error)  { return len(p), nil }

// unrecognizedNameAlert is a TLS record that ends a handshake with a reason that the client can show. Its bytes are the
// record type alert, the version, the length, the level fatal, and the description unrecognized_name.
var unrecognizedNameAlert = []byte{21, 3, 3, 0, 2, 2, 112}
