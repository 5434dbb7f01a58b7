package upstream

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// ErrMoving refuses a request to a cluster that is moving to another host. Nothing has been applied, so the client may
// dial again at once.
var ErrMoving = apierrors.NewServiceUnavailable("the cluster is moving to another host: try again")

// Route says what happens to a new request: it goes to a slot, is refused, or wakes the cluster. With the zero Route,
// it waits for the next Route.
type Route struct {
	// Upstream leads to the slot that serves.
	Upstream *Upstream
	// CertificatesExpire is the earliest time at which that slot's certificates can expire.
	CertificatesExpire time.Time

	// Refusal is set when waiting for a slot is pointless.
	Refusal *apierrors.StatusError

	// Wake and Woken are set while the cluster sleeps. The first call of Wake cancels Woken with that cause.
	Wake  func(cause string)
	Woken context.Context
}

// Asleep reports whether a request has to wake the cluster.
func (r Route) Asleep() bool { return r.Wake != nil }
