// Package developers confines the holders of the developer role, config/samples/rbac/developer.yaml, to what they own.
//
// RBAC lets a developer write every object, and an admission webhook refuses the writes that rules.go forbids. kcp does
// not tell a webhook what a user may do, and on kcp an admission policy cannot ask. So the role comes with a service
// account, the reviewer, through which the provider asks.
//
// The webhook fails closed, and is registered only for the workspaces that have the role. The role gains its rights to
// write only once the webhook has been seen to work there.
package developers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/queue"
)

// The names in developer.yaml.
const (
	reviewerAccount = "slipway-reviewer"
	writeRole       = "slipway-developer-write"
	aggregateLabel  = "slipway.dev/aggregate-to-developer"
)

var (
	roleMarker    = v1alpha1.SecretReference{Namespace: metav1.NamespaceDefault, Name: "slipway-developer-role"}
	reviewerToken = v1alpha1.SecretReference{Namespace: metav1.NamespaceDefault, Name: v1alpha1.ReviewerTokenSecret}
)

const (
	workers          = 4
	reconcileTimeout = 30 * time.Second
	// recheckInterval is how soon writeRole gets its label back, if it has been replaced. No watch shows roles.
	recheckInterval = time.Minute
	// loggedRetry is the one retry that is logged. It comes after about half a minute, far later than any lag of kcp's.
	loggedRetry = 11
)

// Controller sets up the developer role in each workspace that has it, and serves its webhook.
type Controller struct {
	kcp   *kcpwatch.Watcher
	hosts hosts.Registry
	queue queue.Queue[logicalcluster.Name]

	mu sync.Mutex
	// marked are the workspaces in which the cache has shown the roleMarker.
	marked sets.Set[logicalcluster.Name]
}

// NewController returns a Controller that has registered with the informers.
func NewController(kcp *kcpwatch.Watcher, registry hosts.Registry) *Controller {
	q := queue.New[logicalcluster.Name](100*time.Millisecond, 5*time.Second)
	kcp.AddHandler(kcpwatch.Handler{
		SecretChanged: func(name logicalcluster.Name, secret v1alpha1.SecretReference) {
			if secret == roleMarker || secret == reviewerToken {
				q.Add(name)
			}
		},
		WorkspaceChanged: q.Add,
		AllChanged:       func() { q.AddAll(kcp.Cache.BoundWorkspaces()) },
	})
	return &Controller{kcp: kcp, hosts: registry, queue: q, marked: sets.New[logicalcluster.Name]()}
}

// workspace returns nil unless the workspace is bound, and in the cache.
func (c *Controller) workspace(name logicalcluster.Name) *kcpwatch.Workspace {
	_, workspace := c.kcp.Cache.Catalog(name)
	return workspace
}

// Workspaces returns the workspaces for which the webhook has to be registered, given those for which it is. One is
// dropped only when it is known to have lost the role, and never because the cache is empty.
func (c *Controller) Workspaces(registered sets.Set[logicalcluster.Name]) sets.Set[logicalcluster.Name] {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := registered.Union(c.marked)
	if all.Len() == 0 || c.kcp.Cache.CheckSynced() != nil {
		return all
	}
	for name := range all {
		_, _, w := c.kcp.Cache.Vault(name) // unlike c.workspace, this includes one that is being unbound
		if w == nil || (w.Accepts(kube.Secrets.Resource) && w.CachedSecret(roleMarker) == nil) {
			all.Delete(name)
			c.marked.Delete(name)
		}
	}
	return all
}

// Run reconciles until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	c.queue.Run(ctx, workers, func(ctx context.Context, name logicalcluster.Name) error {
		err := c.reconcile(ctx, name)
		if err != nil && ctx.Err() == nil && c.queue.NumRequeues(name) == loggedRetry {
			slog.Warn("the developer role stays read-only", "logicalCluster", name, "error", err)
		}
		return err
	})
}

func (c *Controller) reconcile(ctx context.Context, name logicalcluster.Name) error {
	workspace := c.workspace(name)
	if workspace == nil || !workspace.Accepts(kube.Secrets.Resource) {
		return nil
	}
	marker := workspace.CachedSecret(roleMarker)
	if marker == nil {
		return nil
	}
	c.mu.Lock()
	c.marked.Insert(name)
	c.mu.Unlock()
	if !c.hosts.OwnsKey(name.String()) {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	c.queue.AddAfter(name, recheckInterval)
	if err := ensureToken(ctx, workspace, marker); err != nil {
		return err
	}
	reviewer, err := c.reviewerClient(ctx, name, workspace)
	if err != nil {
		return err
	}
	err = allowWrites(ctx, reviewer)
	if err != nil && c.queue.NumRequeues(name) == loggedRetry {
		about := metav1.OwnerReference{APIVersion: "v1", Kind: kube.Secrets.Name, Name: marker.Name, UID: marker.UID}
		workspace.RecordEvent(ctx, about, corev1.EventTypeWarning, "DeveloperRoleReadOnly", err.Error())
	}
	return err
}

// ensureToken creates the Secret in which kcp issues the reviewer's token. Deleting that Secret so rotates the token.
func ensureToken(ctx context.Context, workspace *kcpwatch.Workspace, marker *corev1.Secret) error {
	if workspace.CachedSecret(reviewerToken) != nil {
		return nil
	}
	_, err := kube.Secrets.In(workspace.Client, reviewerToken.Namespace).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name:        reviewerToken.Name,
			Annotations: map[string]string{corev1.ServiceAccountNameKey: reviewerAccount},
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "v1", Kind: kube.Secrets.Name, Name: marker.Name, UID: marker.UID},
			},
		},
		Type: corev1.SecretTypeServiceAccountToken,
	})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// reviewerClient returns a client with the reviewer's token. The cache has the content of no such Secret.
func (c *Controller) reviewerClient(
	ctx context.Context, name logicalcluster.Name, workspace *kcpwatch.Workspace,
) (dynamic.Interface, error) {
	if !workspace.Accepts(kube.Secrets.Resource) {
		return nil, errors.New("the APIBinding does not accept the claim on secrets")
	}
	secret, err := kube.Secrets.In(workspace.Client, reviewerToken.Namespace).Get(ctx, reviewerToken.Name)
	if err != nil {
		return nil, err
	}
	token := secret.Data[corev1.ServiceAccountTokenKey]
	if len(token) == 0 {
		return nil, fmt.Errorf("kcp has not put a token in the Secret %s yet", reviewerToken)
	}
	return kube.WorkspaceClient(c.kcp.ConfigForToken(string(token)), name.Path())
}

// allowWrites adds writeRole to the developer role, once the webhook refuses a request of the reviewer's. The reviewer
// has writeRole already, and so is a developer.
func allowWrites(ctx context.Context, reviewer dynamic.Interface) error {
	roles := kube.ClusterRoles.On(reviewer)
	role, err := roles.Get(ctx, writeRole)
	if err != nil || role.Labels[aggregateLabel] == "true" {
		return err
	}
	probe := &v1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{
		GenerateName: "probe-", Annotations: map[string]string{v1alpha1.OwnerAnnotation: "someone else"},
	}}
	_, err = kube.Clusters.On(reviewer).DryRun(ctx, probe)
	if err == nil {
		return errors.New("kcp does not call Slipway's webhook in this workspace")
	}
	if !strings.Contains(err.Error(), errOwnerChange.Error()) {
		return fmt.Errorf("test the webhook: %w", err)
	}
	patch := map[string]any{"metadata": map[string]any{"labels": map[string]string{aggregateLabel: "true"}}}
	_, err = roles.Patch(ctx, writeRole, patch)
	return err
}
