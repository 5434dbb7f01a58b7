package vaults

import (
	"maps"

	apisv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/api/equality"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// scope is one reconciliation of one workspace.
type scope struct {
	name   logicalcluster.Name
	server *serverState
	store  state.WorkspaceStore
	// isOwner is false if another host reconciles the Vault. This host then keeps only its own record, and the logins
	// of its own clusters.
	isOwner bool

	// object, binding and workspace may be the cache's, and each can be nil.
	object    *v1alpha1.Vault
	binding   *apisv1alpha1.APIBinding
	workspace *kcpwatch.Workspace
	// record is nil while the workspace has nothing in the server.
	record  *state.Workspace
	applied *applied
	// engineEnsured is true if this reconciliation has set the engine up, perhaps on other storage than before.
	engineEnsured bool

	// ready is the Vault's Ready condition. While it is zero, no status is written.
	ready conditions.State
}

// applied is what this run of the provider has written to the server for a workspace.
type applied struct {
	// epoch is the serverState.epoch in which the engine was last ensured.
	epoch int
	// logins has the digests of the logins that have been written since then.
	logins map[state.ID]string
}

func (s *scope) client() kube.Client[v1alpha1.Vault] { return kube.Vaults.On(s.workspace.Client) }

func (s *scope) isBound() bool { return s.binding != nil && s.binding.DeletionTimestamp == nil }

// recordMatchesBinding reports whether the record belongs to the binding in the cache.
func (s *scope) recordMatchesBinding() bool {
	return s.record != nil && s.binding != nil && s.record.Binding.UID == string(s.binding.UID)
}

// engineMayExist reports whether some host may have created the engine for the current binding. It reads the status,
// but a tenant who forges that can at most keep its own secrets.
func (s *scope) engineMayExist() bool { return s.object != nil && s.object.Status.URL != "" }

// updateRecord has edit change a copy of the record, and saves that.
func (s *scope) updateRecord(edit func(*state.Workspace)) error {
	next := *s.record
	next.Logins = map[state.ID]string{}
	maps.Copy(next.Logins, s.record.Logins)
	edit(&next)
	if equality.Semantic.DeepEqual(&next, s.record) {
		return nil
	}
	if err := s.store.Save(&next); err != nil {
		return err
	}
	s.record = &next
	return nil
}

func (s *scope) setReleased(released bool) error {
	return s.updateRecord(func(w *state.Workspace) { w.Released = released })
}
