package vaultquota

import (
	"context"
	"net/http"
	"time"

	"slipway.dev/slipway/pkg/internal/process/semaphores"
	"slipway.dev/slipway/pkg/internal/secrets/vault"
)

const (
	// maxRequests is how many of a workspace's requests a process serves at once. Each can hold a megabyte.
	maxRequests = 4
	// maxQueuedBytes bounds the bodies of those requests, and of the ones that wait. Each counts as at least
	// minRequestBytes.
	maxQueuedBytes, minRequestBytes = 16 << 20, 8 << 10
	// queueTimeout is how long a request waits for its turn. transferTimeout is how long a client has to send its
	// body, and again to read the response.
	queueTimeout    = 30 * time.Second
	transferTimeout = time.Minute

	busyMessage = "the Vault has too many requests under way: try again"
)

// Queue limits each workspace's requests under way in one process. The zero value is ready to use.
type Queue struct {
	queuedBytes, requests semaphores.Keyed[vault.Workspace]
}

// Admit waits until a request for a workspace may be served. The caller calls done when it has been. If done is nil,
// Admit has written the response.
func (q *Queue) Admit(w http.ResponseWriter, r *http.Request, workspace vault.Workspace) (done func()) {
	size := max(minRequestBytes, r.ContentLength)
	if r.ContentLength < 0 || r.ContentLength > vault.MaxBodyBytes {
		size = vault.MaxBodyBytes
	}
	releaseBytes := q.queuedBytes.TryAcquireN(workspace, int(size), maxQueuedBytes)
	if releaseBytes == nil {
		vault.WriteError(w, http.StatusTooManyRequests, busyMessage)
		return nil
	}

	// The body is read before the wait. Over HTTP/2, unread bodies would use up the connection's flow-control window,
	// and block the very requests that they wait for.
	controller := http.NewResponseController(w) // it fails to set a deadline only on a closed connection
	_ = controller.SetReadDeadline(time.Now().Add(transferTimeout))
	if _, err := vault.PeekBody(r, vault.MaxBodyBytes); err != nil {
		releaseBytes()
		vault.WriteError(w, http.StatusBadRequest, err.Error())
		return nil
	}

	ctx, cancel := context.WithTimeout(r.Context(), queueTimeout)
	defer cancel()
	releaseTurn, err := q.requests.Acquire(ctx, workspace, maxRequests)
	if err != nil {
		releaseBytes()
		vault.WriteError(w, http.StatusTooManyRequests, busyMessage)
		return nil
	}
	_ = controller.SetWriteDeadline(time.Now().Add(queueTimeout + transferTimeout))
	return func() {
		releaseTurn()
		releaseBytes()
	}
}
