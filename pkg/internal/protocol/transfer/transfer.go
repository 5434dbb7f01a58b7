// Package transfer is the protocol with which a client exports or imports a Snapshot's data.
//
//  1. The client makes a Ticket, and writes the ticket's annotation on the Snapshot, with an empty value. That write is
//     its only authority, so kcp's RBAC and admission decide who may transfer, and no kcp login goes anywhere else.
//  2. The provider sets the annotation to a deadline, and fills in status.URL.
//  3. The client sends GET (export) or PUT (import) there, with the ticket in TicketHeader. The front passes the
//     request to its host's provider, which removes the annotation. So a ticket works once.
//
// The body is an export, as package archive/snapshot defines it. The answer to a PUT is the v1alpha1.Access that clones
// of the Snapshot inherit. An error is a Kubernetes Status.
package transfer

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/apis/v1alpha1"
)

// TicketHeader carries a request's Ticket.
const TicketHeader = "Slipway-Ticket"

// Ticket is the secret that allows one transfer. Whoever can read the Snapshot sees only its hash.
type Ticket string

// NewTicket returns a random Ticket.
func NewTicket() Ticket { return Ticket(rand.Text()) }

// ExportAnnotation returns the key of the annotation that lets the ticket export a Snapshot. It depends on the UID, so
// it allows nothing on a copy of the manifest, and the right to create Snapshots is not enough to write it.
func (t Ticket) ExportAnnotation(snapshot types.UID) string { return t.annotation("export", snapshot) }

// ImportAnnotation returns the key of the annotation that lets the ticket give a new Snapshot its data.
func (t Ticket) ImportAnnotation() string { return t.annotation("import", "") }

func (t Ticket) annotation(verb string, snapshot types.UID) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %q %q", verb, snapshot, t))
	return fmt.Sprintf("%s%s-%x", v1alpha1.TicketAnnotationPrefix, verb, sum[:24])
}
