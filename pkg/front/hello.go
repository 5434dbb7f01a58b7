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

// maxHello bounds what is read of a client before it is routed. A ClientHello with post-quantum
// keys and a session ticket is about 3 KB.
const maxHello = 32 << 10

const alertUnrecognizedName = 112

var errHelloRead = errors.New("the ClientHello has been read")

// readHello returns the server name that a client asks for, and all the bytes that it took to learn it.
func readHello(ctx context.Context, conn net.Conn, timeout time.Duration) (serverName string, consumed []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// crypto/tls does the parsing, so the front and the keeper cannot read one hello two ways.
	var seen bytes.Buffer
	err = tls.Server(
		eavesdropper{conn, io.TeeReader(io.LimitReader(conn, maxHello), &seen)},
		&tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			serverName = hello.ServerName
			return nil, errHelloRead
		}},
	).HandshakeContext(ctx)
	if !errors.Is(err, errHelloRead) {
		return "", nil, err
	}
	return serverName, seen.Bytes(), nil
}

// eavesdropper is a connection that sends nothing.
type eavesdropper struct {
	net.Conn
	reader io.Reader
}

func (e eavesdropper) Read(p []byte) (int, error) { return e.reader.Read(p) }
func (eavesdropper) Write(p []byte) (int, error)  { return len(p), nil }

// sendAlert ends a handshake with a reason that the client can show.
func sendAlert(conn net.Conn, description byte) {
	const alertRecord, fatal = 21, 2
	_, _ = conn.Write([]byte{alertRecord, 3, 3, 0, 2, fatal, description}) // the client may have gone
}
