package snapshots

import (
	"cmp"
	"context"
	"strings"
	"time"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

// This file has the phases that clean up after a transfer whose client or provider has gone. All their state is on the
// Snapshot, so they work on any host, and after a restart.

const (
	// ticketLifetime is how long a client has to use its ticket.
	ticketLifetime = time.Minute
	// receivingAnnotation replaces the ticket of an import that has begun. It is not a hash, so no ticket redeems it.
	// The provider that receives the file keeps moving its deadline.
	receivingAnnotation = v1alpha1.TicketAnnotationPrefix + "receiving"
)

func isTicket(annotation string) bool {
	return strings.HasPrefix(annotation, v1alpha1.TicketAnnotationPrefix)
}

func hasTickets(object *v1alpha1.Snapshot) bool {
	for annotation := range object.Annotations {
		if isTicket(annotation) {
			return true
		}
	}
	return false
}

func newDeadline() *string { return new(time.Now().Add(ticketLifetime).UTC().Format(time.RFC3339)) }

// timeLeft returns how long a ticket's deadline is away. A tenant can write a deadline too, so one that is much further
// away than a host would set it counts as over.
func timeLeft(deadline string) time.Duration {
	at, err := time.Parse(time.RFC3339, deadline)
	if left := time.Until(at); err == nil && left <= 2*ticketLifetime {
		return left
	}
	return 0
}

// reconcileTickets gives each new ticket a deadline, and removes those that are past theirs. An import that has no data
// by then is deleted.
func reconcileTickets(ctx context.Context, s *snapshotScope) (err error) {
	changes, anyValid := map[string]*string{}, false
	for annotation, deadline := range s.object.Annotations {
		if !isTicket(annotation) {
			continue
		}
		if deadline == "" {
			changes[annotation] = newDeadline()
			deadline = *changes[annotation]
		}
		left := timeLeft(deadline)
		if left <= 0 || (annotation == receivingAnnotation && s.record != nil) {
			changes[annotation] = nil
			continue
		}
		anyValid = true
		s.requeueAfter(left)
	}
	if len(changes) == 0 {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	if !anyValid && s.object.Spec.Imported && s.record == nil && !wasTaken(s.object) {
		return cmp.Or(s.client().DeleteUnchanged(ctx, s.object), errDone)
	}
	s.object, err = objects.PatchAnnotations(ctx, s.client(), s.object, changes)
	return err
}

func isTemporary(object *v1alpha1.Snapshot) bool { return causeOf(object) == v1alpha1.CauseExport }

// reconcileTemporary deletes a Snapshot that was taken for an export that has not happened.
func reconcileTemporary(ctx context.Context, s *snapshotScope) error {
	if !isTemporary(s.object) {
		return nil
	}
	if left := time.Until(s.object.CreationTimestamp.Add(transferTimeout)); left > 0 {
		s.requeueAfter(left)
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kcpTimeout)
	defer cancel()
	return cmp.Or(s.client().DeleteUnchanged(ctx, s.object), errDone)
}
