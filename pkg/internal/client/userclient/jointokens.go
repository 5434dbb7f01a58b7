package userclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/nodes/join"
)

// JoinTokenClient issues JoinTokens.
type JoinTokenClient struct{ kindClient[v1alpha1.JoinToken] }

// Issue creates a JoinToken, waits until it works, and returns it with the settings that a machine needs to join. Only
// the token's hash is sent to kcp. On failure, Issue deletes the JoinToken.
func (c JoinTokenClient) Issue(
	ctx context.Context, clusterName string, ttl time.Duration,
) (_ *v1alpha1.JoinToken, _ *join.Node, err error) {
	if _, err := c.workspace.Clusters.WaitForProvisioned(ctx, clusterName); err != nil {
		return nil, nil, err
	}

	token := join.NewToken()
	created, err := c.Create(ctx, &v1alpha1.JoinToken{
		ObjectMeta: metav1.ObjectMeta{GenerateName: clusterName + "-"},
		Spec: v1alpha1.JoinTokenSpec{
			ClusterName: clusterName,
			SHA256:      token.SHA256(),
			TTL:         metav1.Duration{Duration: ttl},
		},
	})
	if err != nil {
		return nil, nil, err
	}
	defer func() {
		if err != nil {
			ctx, cancel := detachedContext(ctx)
			defer cancel()
			_ = c.Delete(ctx, created.Name, created.UID) // a leftover is harmless, because nobody has the token
			err = fmt.Errorf("create a join token: %w", err)
		}
	}()

	issued, err := c.waitForReady(ctx, created.Name)
	if err != nil {
		return nil, nil, err
	}
	cluster, err := c.workspace.Clusters.Get(ctx, clusterName)
	if err != nil {
		return nil, nil, err
	}
	if cluster.Status.Version == "" {
		return nil, nil, errors.New("the cluster has never run: set its spec.power to Auto")
	}
	return issued, &join.Node{
		Server:    issued.Status.Server,
		Token:     issued.Status.TokenPrefix + string(token),
		Version:   cluster.Status.Version,
		KubeProxy: cluster.Spec.KubeProxy,
	}, nil
}

func (c JoinTokenClient) waitForReady(ctx context.Context, name string) (*v1alpha1.JoinToken, error) {
	progress := c.workspace.newProgress(io.Discard)
	token, err := c.WaitFor(ctx, name, func(latest *v1alpha1.JoinToken) (bool, error) {
		if latest == nil {
			return false, errors.New("it has expired, or was deleted: " + progress.lastMessage)
		}
		ready := readyCondition(latest.Status.Conditions)
		if ready == nil {
			return false, nil
		}
		if !isTrue(ready) && ready.Reason != v1alpha1.ReasonWaitingForCluster {
			return false, errors.New(ready.Message)
		}
		progress.report("", ready.Message)
		return isTrue(ready) && latest.Status.ExpiresAt != nil, nil
	})
	return token, progress.explainTimeout(err)
}
