package clusters

import (
	"time"

	"github.com/kcp-dev/logicalcluster/v3"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/provider/internal/fairness"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/queue"
)

// Queue is the work queue of Clusters. It is made before the Controller, so that other controllers can add to it.
type Queue struct {
	queue.Queue[kcpwatch.Key]
	cache *kcpwatch.Cache
}

// NewQueue returns an empty Queue.
func NewQueue(kcp *kcpwatch.Watcher) Queue {
	return Queue{fairness.NewQueue(20*time.Millisecond, maxBackoff), &kcp.Cache}
}

// AddWorkspace queues the Clusters of a workspace, or of all workspaces if the name is empty.
func (q Queue) AddWorkspace(in logicalcluster.Name) {
	for _, cluster := range q.cache.Clusters(in) {
		q.Add(kcpwatch.KeyOf(cluster))
	}
	for _, credential := range q.cache.Credentials(in) {
		q.Add(kcpwatch.ClusterOf(credential))
	}
}

// addSecretOwners queues the Clusters that write a kubeconfig to a Secret.
func (q Queue) addSecretOwners(in logicalcluster.Name, ref v1alpha1.SecretReference) {
	for _, cluster := range q.cache.Clusters(in) {
		if cluster.KubeconfigSecret() == ref {
			q.Add(kcpwatch.KeyOf(cluster))
		}
	}
	for _, credential := range q.cache.Credentials(in) {
		if credential.Secret() == ref {
			q.Add(kcpwatch.ClusterOf(credential))
		}
	}
}
