package credentials

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/nodes/join"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/keepers"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/scope"
	"slipway.dev/slipway/pkg/provider/internal/controller/clusters/store"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// joinTokenExpiry returns when a JoinToken expires. That is the zero time for one that came back with a backup.
func joinTokenExpiry(s *scope.Scope, token *v1alpha1.JoinToken) time.Time {
	if s.Host.AccessCutoff.Revokes(token.CreationTimestamp.Time) {
		return time.Time{}
	}
	return token.CreationTimestamp.Add(token.Spec.TTL.Duration).Truncate(time.Second)
}

// AdmitJoinTokens returns the tokens that the cluster's keeper should accept now. The caller calls done once it has
// saved them in the record.
func AdmitJoinTokens(ctx context.Context, s *scope.Scope) (admitted []state.JoinToken, done func()) {
	listed := sets.New[string]()
	for _, token := range s.Record.Nodes.Tokens {
		listed.Insert(store.JoinTokenName(s.Record.ID, token))
	}
	var reservations []func()
	seen := sets.New[string]()
	for _, token := range validJoinTokens(s) {
		name := store.JoinTokenName(s.Record.ID, token)
		if seen.Has(name) {
			continue
		}
		seen.Insert(name)
		if !listed.Has(name) {
			done, err := reserve(ctx, s, name)
			reservations = append(reservations, done)
			if err != nil {
				s.AddError(err)
				continue
			}
		}
		admitted = append(admitted, token)
	}
	return admitted, func() {
		for _, done := range reservations {
			done()
		}
	}
}

func validJoinTokens(s *scope.Scope) (valid []state.JoinToken) {
	for _, token := range s.Host.KCP.Cache.Nodes(s.Key).Tokens {
		expires := joinTokenExpiry(s, token)
		live := token.DeletionTimestamp == nil && time.Now().Before(expires)
		if live && objects.CheckOwner(token, s.Key.Name, s.Cluster) == nil &&
			s.Limits.CheckCredential(token.Spec.TTL.Duration) == nil {
			valid = append(valid, state.JoinToken{SHA256: token.Spec.SHA256, Expires: expires})
		}
	}
	return valid
}

// ReconcileJoinTokens updates the JoinTokens that name the Cluster, and deletes the expired ones.
func ReconcileJoinTokens(ctx context.Context, s *scope.Scope) (err error) {
	cached := s.Host.KCP.Cache.Nodes(s.Key)
	for _, token := range cached.Tokens {
		if token.DeletionTimestamp == nil {
			err = errors.Join(err, reconcileJoinToken(ctx, s, kube.JoinTokens.On(cached.Workspace.Client), token))
		}
	}
	return err
}

func reconcileJoinToken(
	ctx context.Context, s *scope.Scope, client kube.Client[v1alpha1.JoinToken], token *v1alpha1.JoinToken,
) (err error) {
	expires := joinTokenExpiry(s, token)
	if !time.Now().Before(expires) {
		return client.Delete(ctx, token.Name, token.UID)
	}
	s.RequeueAfter(time.Until(expires))

	status := v1alpha1.JoinTokenStatus{
		ExpiresAt:  new(metav1.NewTime(expires)),
		Conditions: slices.Clone(token.Status.Conditions),
	}
	notReady := objects.CheckOwner(token, s.Key.Name, s.Cluster)
	if notReady == nil {
		if token, err = objects.Adopt(ctx, client, token, s.Cluster, ""); err != nil {
			return err
		}
		notReady = checkJoinable(s, token)
	}
	ready := reconcile.StateOf(notReady)
	if notReady == nil {
		keys, _ := s.Keys() // checkJoinable has read them
		status.Server = "https://" + s.Record.Nodes.Endpoint.String()
		status.TokenPrefix = join.Prefix(keys.ServerCA.Cert)
		ready = conditions.New(v1alpha1.ReasonIssued, "the token joins nodes")
	}
	status.ObservedGeneration = token.Generation
	conditions.SetReady(&status.Conditions, token, ready, v1alpha1.ReasonIssued)
	next := *token
	next.Status = status
	_, err = objects.UpdateStatus(ctx, client, token, &next)
	return err
}

// checkJoinable returns nil once a machine can join with the token.
func checkJoinable(s *scope.Scope, token *v1alpha1.JoinToken) error {
	if err := cmp.Or(s.Limits.CheckCredential(token.Spec.TTL.Duration), s.NodeRouteErr); err != nil {
		return err
	}
	notYet := reconcile.Waiting(v1alpha1.ReasonWaitingForCluster,
		"waiting for Cluster %s to take nodes: if that lasts, see its conditions", s.Key.Name)
	isToken := func(listed state.JoinToken) bool { return listed.SHA256 == token.Spec.SHA256 }
	if s.Record == nil || !slices.ContainsFunc(s.Record.Nodes.Tokens, isToken) {
		return cmp.Or(s.CredentialLimitErr, notYet)
	}
	keeper := s.Host.Keepers.Status(s.Record.ID)
	if _, err := s.Keys(); err != nil || keeper == nil {
		return notYet
	}
	if !keeper.Addons.Joinable && !keepers.IsStopped(*keeper) && keeper.State != keeperlink.Waking {
		return notYet
	}
	return nil
}
