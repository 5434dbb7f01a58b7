package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/internal/network/apistatus"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/keeper/internal/upstream"
)

// requestState is what the filters know about one request. It travels in the request's context, and only the
// request's own goroutine changes it.
type requestState struct {
	// caller has no User if the keeper has not authenticated the request. The apiserver then checks its bearer token.
	caller keeperlink.Caller
	// createdBy is the kcp user behind the caller's Credential, if there is one.
	createdBy string
	// onNodePort is true for a request to the cluster's node port, and onVirtualRoute for one to its status.URL.
	onNodePort, onVirtualRoute bool
	// toSupervisor is true for a request to k3s's supervisor, and not to the apiserver.
	toSupervisor bool
	// endUse ends the request's count in Activity. It is nil for a request that does not count as use.
	endUse func()
	// endInitialEvents is set for a watch that holds a turn among the large lists, and ends that turn.
	endInitialEvents func()
	// upstream leads to the slot that the request has acquired. It is nil again once it has been released.
	upstream *upstream.Upstream
}

type requestStateKey struct{}

// withState returns a copy of r whose context is ctx, with a new requestState.
func withState(ctx context.Context, r *http.Request, caller keeperlink.Caller) *http.Request {
	return r.WithContext(context.WithValue(ctx, requestStateKey{}, &requestState{caller: caller}))
}

func stateOf(r *http.Request) *requestState {
	return r.Context().Value(requestStateKey{}).(*requestState)
}

// releaseUpstream stops a roll or a sleep from waiting for the request. It may be called more than once.
func (s *requestState) releaseUpstream() {
	if s.upstream != nil {
		s.upstream.Release()
		s.upstream = nil
	}
}

// writeError answers a request with a Status.
func writeError(w http.ResponseWriter, err *apierrors.StatusError) {
	if errors.Is(err, upstream.ErrMoving) {
		w.Header().Set("Connection", "close")
		w.Header().Set("Retry-After", "1")
	}
	apistatus.Write(w, err)
}

func forbidden(format string, args ...any) *apierrors.StatusError {
	return apistatus.New(http.StatusForbidden, metav1.StatusReasonForbidden, fmt.Sprintf(format, args...))
}

func methodNotAllowed(message string) *apierrors.StatusError {
	return apistatus.New(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, message)
}
