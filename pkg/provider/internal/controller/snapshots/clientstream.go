package snapshots

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// stallTimeout is how long a client may send or receive nothing.
const stallTimeout = time.Minute

// errInterrupted means that the client, and not the host, has ended a transfer.
var errInterrupted = errors.New("the transfer was interrupted, or was too slow")

// clientStream reads a transfer's request, and writes its response. It fails once ctx has ended or the client stalls,
// so that the client cannot keep its turn.
type clientStream struct {
	ctx      context.Context //nolint:containedctx // Read and Write take none
	request  *http.Request
	response http.ResponseWriter
	// responded is true once the response has begun.
	responded bool
}

func (s *clientStream) Read(p []byte) (int, error) {
	return s.withDeadline(http.NewResponseController(s.response).SetReadDeadline, s.request.Body.Read, p)
}

func (s *clientStream) Write(p []byte) (int, error) {
	s.responded = true
	return s.withDeadline(http.NewResponseController(s.response).SetWriteDeadline, s.response.Write, p)
}

func (s *clientStream) withDeadline(set func(time.Time) error, do func([]byte) (int, error), p []byte) (int, error) {
	if err := errors.Join(s.ctx.Err(), set(time.Now().Add(stallTimeout))); err != nil {
		return 0, fmt.Errorf("%w: %w", errInterrupted, err)
	}
	n, err := do(p)
	if err != nil && err != io.EOF { //nolint:errorlint // only a bare EOF is the end of the body
		return n, fmt.Errorf("%w: %w", errInterrupted, err)
	}
	return n, err
}
