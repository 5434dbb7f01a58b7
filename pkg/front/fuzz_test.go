package front

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
)

// The input is the handshake message, so that a mutation need not get the records' lengths right.
func FuzzTheKeeperReadsTheNameThatTheFrontRoutedBy(f *testing.F) {
	for _, name := range []string{knownName, "UPPER.test", "192.0.2.1"} {
		f.Add(clientHello(f, name)[5:], uint8(255), []byte("what follows"))
	}
	f.Add(clientHello(f, knownName)[5:], uint8(0), []byte{})
	f.Fuzz(func(t *testing.T, message []byte, recordSize uint8, following []byte) {
		var sent []byte
		for part := range slices.Chunk(message, max(1, int(recordSize))) {
			sent = append(append(sent, 22, 3, 1, 0, byte(len(part))), part...)
		}
		name, consumed, err := readInPieces(t.Context(), append(sent, following...))
		if err != nil {
			require.Empty(t, name)
			return
		}
		request := keeperlink.Request{Protocol: keeperlink.Protocol, Op: keeperlink.OpDirect, Consumed: consumed}
		passed, err := json.Marshal(request)
		require.NoError(t, err)
		require.LessOrEqual(t, len(passed), fdpass.MaxMessage)

		// The consumed bytes must be enough: the client sends no more until it is answered.
		var names []string
		config := &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			names = append(names, hello.ServerName)
			return nil, io.EOF
		}}
		_ = tls.Server(readOnlyConn{reader: bytes.NewReader(consumed)}, config).HandshakeContext(context.Background())
		require.Equal(t, []string{name}, names)
	})
}
