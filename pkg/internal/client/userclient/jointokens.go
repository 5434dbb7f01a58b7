package userclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/nodes/join"
)

// Invite makes a join token, and returns what a machine needs once that works. The token stays here.
func (w *Workspace) Invite(ctx context.Context, name string, ttl time.Duration) (node join.Node, issued *v1alpha1.JoinToken, err error) {
	if _, err := w.Provisioned(ctx, name); err != nil {
		return node, nil, err
	}
	token, tokens, last := join.NewToken(), kube.JoinTokens.On(w.Client), noAnswer
	created, err := tokens.Create(ctx, &v1alpha1.JoinToken{
		ObjectMeta: metav1.ObjectMeta{GenerateName: name + "-"},
		Spec:       v1alpha1.JoinTokenSpec{ClusterName: name, SHA256: token.SHA256(), TTL: metav1.Duration{Duration: ttl}},
	})
	if err != nil {
		return node, nil, err
	}
	issued, err = tokens.Until(ctx, created.Name, func(t *v1alpha1.JoinToken) (bool, error) {
		if t == nil {
			return false, errors.New("it has expired, or was deleted: " + last)
		}
		ready := meta.FindStatusCondition(t.Status.Conditions, v1alpha1.ConditionReady)
		if ready == nil {
			return false, nil
		}
		last = ready.Message
		if ready.Status != metav1.ConditionTrue && ready.Reason != v1alpha1.ReasonWaitingForCluster {
			return false, errors.New(last)
		}
		return ready.Status == metav1.ConditionTrue && t.Status.ExpiresAt != nil, nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New(last)
	}
	var cluster *v1alpha1.Cluster
	if err == nil {
		cluster, err = w.Clusters.Get(ctx, name)
	}
	if err == nil && cluster.Status.Version == "" {
		err = errors.New("the cluster has never run: set its spec.power to Auto")
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
		defer cancel()
		_ = tokens.Delete(ctx, created.Name, created.UID) // nobody has the token
		return node, nil, fmt.Errorf("make a join token: %w", err)
	}
	return join.Node{
		Server: issued.Status.Server, Token: issued.Status.TokenPrefix + string(token), Version: cluster.Status.Version, KubeProxy: cluster.Spec.KubeProxy,
	}, issued, nil
}

// NewPool gives a cluster so many nodes. The pool goes with the cluster.
func (w *Workspace) NewPool(ctx context.Context, cluster *v1alpha1.Cluster, class string, nodes int32) (*v1alpha1.NodePool, error) {
	return kube.NodePools.On(w.Client).Create(ctx, &v1alpha1.NodePool{
		ObjectMeta: metav1.ObjectMeta{
			GenerateName:    cluster.Name[:min(len(cluster.Name), 30)] + "-",
			OwnerReferences: []metav1.OwnerReference{{APIVersion: v1alpha1.SchemeGroupVersion.String(), Kind: kube.Clusters.Name, Name: cluster.Name, UID: cluster.UID}},
		},
		Spec: v1alpha1.NodePoolSpec{ClusterName: cluster.Name, Class: class, Min: nodes, Max: &nodes},
	})
}

// AwaitNodes returns when a pool has its min. It writes a line to progress for each step.
func (w *Workspace) AwaitNodes(ctx context.Context, pool *v1alpha1.NodePool, progress io.Writer) error {
	steps := w.newSteps(progress)
	_, err := kube.NodePools.On(w.Client).Until(ctx, pool.Name, func(p *v1alpha1.NodePool) (bool, error) {
		if p == nil || p.DeletionTimestamp != nil {
			return false, ErrDeleted
		}
		ready := meta.FindStatusCondition(p.Status.Conditions, v1alpha1.ConditionReady)
		if ready != nil && (ready.Reason == v1alpha1.ReasonUnknownClass || ready.Reason == v1alpha1.ReasonInvalidSpec || ready.Reason == v1alpha1.ReasonNoNodeRoute) {
			return false, errors.New(ready.Message)
		} else if ready != nil {
			steps.sayWith(fmt.Sprintf("%d of %d nodes: ", p.Status.ReadyNodes, p.Spec.Min), ready.Message)
		}
		return p.Status.ReadyNodes >= p.Spec.Min, nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New(steps.last)
	}
	if err != nil {
		return fmt.Errorf("cluster %s has not got its nodes: %w", pool.Spec.ClusterName, err)
	}
	return nil
}
