// Package scope holds the state of one reconciliation of one Cluster, which each phase reads and changes.
package scope

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/controller/policies"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/objects"
)

// Scope is one reconciliation of one key. Only the worker that holds the key uses it.
type Scope struct {
	Host *Host
	Key  kcpwatch.Key
	// RequeueAfter has the key reconciled again after a delay.
	RequeueAfter func(time.Duration)

	// Cluster is nil if the cache has no object of that name. Each write replaces it. It is never changed in place,
	// because it may be the cache's.
	Cluster *v1alpha1.Cluster
	// Credentials are those that name the Cluster. Workspace is nil if there is neither a Cluster nor a Credential.
	Credentials []*v1alpha1.Credential
	Workspace   *kcpwatch.Workspace
	Limits      policies.Limits

	// Record is the cluster's state on this host. It is nil until the cluster has been created here.
	Record *state.Cluster
	// JustCreatedEmpty is true if this reconciliation has created the cluster, and not from a snapshot.
	JustCreatedEmpty bool
	// Orphans are the records of earlier Clusters of the same name.
	Orphans []*state.Cluster
	// Placement is nil on a single host, and until the cluster has been placed.
	Placement *v1alpha1.Placement
	// DatabaseMissing is true if the PostgreSQL server has said that it has no database for the cluster.
	DatabaseMissing bool
	// ReleaseErr says why the cluster does not get the version that its spec asks for.
	ReleaseErr error
	// NewTemplate is the template of a cluster that is about to be created, if it has one.
	NewTemplate *state.Template
	// TemplateErr says why a cluster that exists does not get the template that its spec asks for.
	TemplateErr error
	// NodeRouteErr says why the cluster has no node route, if it needs one.
	NodeRouteErr error
	// CredentialLimitErr is set once a Credential or a JoinToken has been refused, because there are too many.
	CredentialLimitErr error

	// Status starts as a copy of the Cluster's. UpdateStatus writes it only if StatusKnown is true, so a reconciliation
	// that stops before it knows whether the cluster is Ready does not claim to have observed the spec.
	Status      v1alpha1.ClusterStatus
	StatusKnown bool

	hostFailed bool
	errs       error
	keys       *state.Keys
}

// Client returns a client for the workspace's Clusters.
func (s *Scope) Client() kube.Client[v1alpha1.Cluster] { return kube.Clusters.On(s.Workspace.Client) }

// OwnerRef returns a controller reference to the Cluster.
func (s *Scope) OwnerRef() metav1.OwnerReference {
	return objects.ControllerRef(kube.Clusters.Name, s.Cluster)
}

// Deleting reports whether the Cluster is being deleted.
func (s *Scope) Deleting() bool { return s.Cluster.DeletionTimestamp != nil }

// Provisioned reports whether some host has created a cluster for this Cluster.
func (s *Scope) Provisioned() bool {
	return s.Cluster.Annotations[v1alpha1.ProvisionedAnnotation] == string(s.Cluster.UID)
}

// PatchMetadata patches the Cluster's metadata.
func (s *Scope) PatchMetadata(ctx context.Context, patch objects.Metadata) (err error) {
	s.Cluster, err = objects.Patch(ctx, s.Client(), s.Cluster, patch)
	return err
}

// Datastore returns the kind of datastore that the cluster has, or will get.
func (s *Scope) Datastore() v1alpha1.Datastore {
	switch {
	case s.Record != nil:
		return cmp.Or(s.Record.Datastore, v1alpha1.DatastoreSQLite)
	case s.Placement != nil:
		return s.Placement.Spec.Datastore
	}
	return cmp.Or(s.Cluster.Spec.Datastore, s.Host.Datastore)
}

// Dir returns the folder of Record.
func (s *Scope) Dir() state.ClusterDir { return s.Host.Store.Dir.Cluster(s.Record.ID) }

// Keys returns the keys of Record. It reads them once, so it must not be called before the cluster's folder is final.
func (s *Scope) Keys() (_ *state.Keys, err error) {
	if s.keys == nil {
		s.keys, err = s.Dir().Keys()
	}
	return s.keys, err
}

// SaveLocal replaces Record, and returns once the cluster's keeper has applied it.
func (s *Scope) SaveLocal(ctx context.Context, next *state.Cluster) error {
	if !recordEquality.DeepEqual(s.Record, next) {
		s.Host.Keepers.MarkStale(next.ID)
		if err := s.Host.Store.Save(next); err != nil {
			return err
		}
		s.Record = next
	}
	return s.Host.Keepers.EnsureReloaded(ctx, next.ID)
}

// SaveAndReplicate is SaveLocal, and on PostgreSQL also copies the record into the database, for other hosts.
func (s *Scope) SaveAndReplicate(ctx context.Context, next *state.Cluster) error {
	if err := s.SaveLocal(ctx, next); err != nil {
		return err
	}
	return s.Host.Store.Databases.Replicate(ctx, next)
}

// recordEquality compares two records as their files would compare: an empty list equals nil.
var recordEquality = func() conversion.Equalities {
	equalities := equality.Semantic.Copy()
	utilruntime.Must(equalities.AddFuncs(
		func(a, b netip.Prefix) bool { return a == b },
		func(a, b netip.AddrPort) bool { return a == b },
		time.Time.Equal,
	))
	return equalities
}()

// AddError notes an error that does not stop the later phases. It may be nil.
func (s *Scope) AddError(err error) { s.errs = errors.Join(s.errs, err) }

// Errors returns what AddError has been given.
func (s *Scope) Errors() error { return s.errs }
