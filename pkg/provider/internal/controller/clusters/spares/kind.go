package spares

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/state"
)

const (
	// minUses is how often a workspace has to use a template or a Snapshot before it gets spares of it. Many are used
	// only once, such as a clone's Snapshot, or a template with a parameter for each branch.
	minUses = 2
	// maxKindsPerWorkspace bounds how many turns one workspace gets when a full pool is shared out.
	maxKindsPerWorkspace = 4
	// failureDelay is how long a kind gets no spares after one could not be prepared.
	failureDelay = time.Hour
)

// Snapshot is what the pool needs of the Snapshot that a cluster is cloned from.
type Snapshot struct {
	ID state.ID
	// Exists reports whether the Snapshot's object still exists.
	Exists func() bool
	// Clone creates the cluster of a record, with the Snapshot's data and new keys.
	Clone func(context.Context, *state.Cluster) error
}

// Request describes the cluster that a new Cluster needs.
type Request struct {
	// Record is the record that the cluster is to have.
	Record *state.Cluster
	// Snapshot is nil unless the cluster is a clone.
	Snapshot *Snapshot
}

// A kind is a set of spares that can replace each other. The host has one kind of empty spares, which any workspace can
// claim. Every other kind is prepared with a template, a Snapshot or both, for one workspace.
type kind struct {
	// blueprint is the record of a new spare, without its id.
	blueprint *state.Cluster
	snapshot  *Snapshot
	demand    history
	// isLoading is true while the Snapshot is being loaded into a new spare.
	isLoading bool
	// notBefore is when the kind may have spares again, after a failure.
	notBefore time.Time
}

func (k *kind) workspace() string { return k.blueprint.Owner.LogicalCluster }
func (k *kind) isPrepared() bool  { return k.workspace() != "" }

func (k *kind) lastUse() time.Time { return k.demand[len(k.demand)-1] }

// wanted returns how many spares the demand for a prepared kind calls for.
func (k *kind) wanted() int {
	if len(k.demand.since(demandWindow)) < minUses || time.Now().Before(k.notBefore) {
		return 0
	}
	return k.demand.largestBurst()
}

// serves reports whether the kind's spares can become a request's cluster.
func (k *kind) serves(r Request) bool {
	if !k.isPrepared() {
		return r.Snapshot == nil && fits(k.blueprint, r.Record)
	}
	return k.workspace() == r.Record.Owner.LogicalCluster && idOf(k.snapshot) == idOf(r.Snapshot) &&
		k.blueprint.Template.ContentDigest() == r.Record.Template.ContentDigest() && fits(k.blueprint, r.Record)
}

func idOf(snapshot *Snapshot) state.ID {
	if snapshot == nil {
		return ""
	}
	return snapshot.ID
}

// fits reports whether a spare has the settings of a record that cannot change without a boot.
func fits(spare, wanted *state.Cluster) bool {
	return spare.Revision() == wanted.Revision() && spare.Network == wanted.Network &&
		spare.OnPostgres() == wanted.OnPostgres() && spare.Secrets.Enabled == wanted.Secrets.Enabled &&
		wanted.Power != v1alpha1.PowerOff
}

// canPrepare reports whether a spare that is made now would be the cluster that the same request gives later.
func canPrepare(r Request) bool {
	if r.Record.Power == v1alpha1.PowerOff {
		return false
	}
	if r.Record.Template == nil {
		return r.Snapshot != nil
	}
	return !slices.ContainsFunc(r.Record.Template.Releases, mayChange)
}

// mayChange reports whether a release's content can change while its template stays the same.
func mayChange(release state.HelmRelease) bool {
	if release.Chart == nil {
		return release.ManifestsURL != ""
	}
	_, err := version.ParseSemantic(release.Chart.Version) // anything else is a range
	return err != nil
}
