package clusters

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/nodes/join"
	"slipway.dev/slipway/pkg/internal/protocol/keeperlink"
	"slipway.dev/slipway/pkg/internal/state"
	"slipway.dev/slipway/pkg/provider/internal/conditions"
	"slipway.dev/slipway/pkg/provider/internal/objects"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// listing returns a JoinToken's entry for the keeper's list, and whether it belongs on that list now.
func (p *pass) listing(token *v1alpha1.JoinToken) (listed state.JoinToken, counts bool) {
	listed = state.JoinToken{SHA256: token.Spec.SHA256, Expires: token.CreationTimestamp.Add(token.Spec.TTL.Duration).Truncate(time.Second)}
	if p.cutoff.Revokes(token.CreationTimestamp.Time) {
		listed.Expires = time.Time{}
	}
	return listed, token.DeletionTimestamp == nil && time.Now().Before(listed.Expires) && reconcile.StateOf(objects.CheckOwner(token, p.key.Name, p.object)).Reason == "" &&
		p.limits.RefuseCredential(token.Spec.TTL.Duration) == ""
}

func (p *pass) reconcileJoinTokens(ctx context.Context) (err error) {
	have := p.config.KCP.Cache.Nodes(p.key)
	for _, token := range have.Tokens {
		if token.DeletionTimestamp == nil {
			err = errors.Join(err, p.reconcileJoinToken(ctx, kube.JoinTokens.On(have.Workspace.Client), token))
		}
	}
	return err
}

func (p *pass) reconcileJoinToken(ctx context.Context, client kube.Client[v1alpha1.JoinToken], token *v1alpha1.JoinToken) (err error) {
	listed, _ := p.listing(token)
	if !time.Now().Before(listed.Expires) {
		return client.Delete(ctx, token.Name, token.UID)
	}
	p.queue.AddAfter(p.key, time.Until(listed.Expires))
	status := v1alpha1.JoinTokenStatus{ExpiresAt: new(metav1.NewTime(listed.Expires)), Conditions: slices.Clone(token.Status.Conditions)}
	v := reconcile.StateOf(objects.CheckOwner(token, p.key.Name, p.object))
	if v.Reason == "" {
		if token, err = objects.Adopt(ctx, client, token, p.object, ""); err != nil {
			return err
		}
		if why := p.limits.RefuseCredential(token.Spec.TTL.Duration); why != "" {
			v = conditions.State(*limited(why))
		} else {
			v = p.offer(listed, &status)
		}
	}
	conditions.Set(&status.Conditions, token, v1alpha1.ConditionReady, v, v1alpha1.ReasonIssued)
	if equality.Semantic.DeepEqual(token.Status, status) {
		return nil
	}
	next := token.DeepCopy()
	next.Status = status
	_, err = client.Update(ctx, next, "status")
	return err
}

// offer fills in what a machine needs, once the token works.
func (p *pass) offer(token state.JoinToken, status *v1alpha1.JoinTokenStatus) conditions.State {
	notYet := conditions.State{Reason: v1alpha1.ReasonWaitingForCluster, Message: fmt.Sprintf("waiting for Cluster %s to take nodes: if that lasts, see its conditions", p.key.Name)}
	if p.noRoute != "" {
		return conditions.State{Reason: v1alpha1.ReasonNoNodeRoute, Message: p.noRoute}
	} else if p.record == nil || !slices.ContainsFunc(p.record.Nodes.Tokens, func(t state.JoinToken) bool { return t.SHA256 == token.SHA256 }) {
		return notYet
	}
	keys, err := p.keys()
	if keeper := p.keepers.follow(p.record); err != nil || keeper == nil || (!keeper.Addons.Joinable && !resting(*keeper) && keeper.State != keeperlink.Waking) {
		return notYet
	}
	status.Server, status.TokenPrefix = "https://"+p.record.Nodes.Endpoint.String(), join.Prefix(keys.ServerCA.Cert)
	return conditions.State{Reason: v1alpha1.ReasonIssued, Message: "the token joins nodes"}
}
