// Package developers confines the holders of the developer role, config/samples/rbac/developer.yaml, to what they own.
//
// RBAC lets a developer write every object, and an admission webhook refuses the writes that rules.go forbids. kcp does
// not tell a webhook what a user may do, and on kcp an admission policy cannot ask. So the role comes with a service
// account, the reviewer, through which the provider asks.
//
// The webhook fails closed, and is registered only for the workspaces that have the role. The role gains its rights to
// write only once the webhook has been seen to work there, and loses them before the webhook is taken away.
package developers

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/process/backoff"
	"slipway.dev/slipway/pkg/provider/internal/hosts"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
	"slipway.dev/slipway/pkg/provider/internal/queue"
	"slipway.dev/slipway/pkg/provider/internal/reconcile"
)

// roleMarker is the Secret of developer.yaml. It is the only object of that file that the provider can watch.
var roleMarker = v1alpha1.SecretReference{Namespace: metav1.NamespaceDefault, Name: "slipway-developer-role"}

const (
	workers          = 4
	reconcileTimeout = 30 * time.Second
	// recheckInterval is how soon writeRole gets its label back, if it has been replaced. No watch shows roles.
	recheckInterval = time.Minute
	// removalDelay is how long the webhook outlasts the rights to write. kcp takes a moment to update the aggregated
	// role, and developers' requests may be under way.
	removalDelay = 2 * time.Second
	// reportedRetry is the one retry that is reported. It comes after about half a minute, well past any lag of kcp's.
	reportedRetry = 11
)

// Controller turns the developer role's rights to write on and off, and knows which workspaces need the webhook.
type Controller struct {
	kcp   *kcpwatch.Watcher
	hosts hosts.Registry
	queue queue.Queue[logicalcluster.Name]

	mu sync.Mutex
	// roles has the workspaces that have the role, or had it when the webhook was registered.
	roles map[logicalcluster.Name]roleState
}

type roleState struct {
	// reviewer is the last one that could be read, or nil. It still works after the workspace has been unbound.
	reviewer *reviewer
	// removed is true once the role can no longer write.
	removed bool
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
	return &Controller{kcp: kcp, hosts: registry, queue: q, roles: map[logicalcluster.Name]roleState{}}
}

// SyncWorkspaces takes the workspaces for which the webhook is registered, and returns those for which it has to be.
func (c *Controller) SyncWorkspaces(registered sets.Set[logicalcluster.Name]) sets.Set[logicalcluster.Name] {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name := range registered {
		if _, known := c.roles[name]; !known {
			c.roles[name] = roleState{}
			c.queue.Add(name)
		}
	}
	needed := sets.New[logicalcluster.Name]()
	for name, role := range c.roles {
		if !role.removed {
			needed.Insert(name)
		} else if !registered.Has(name) {
			delete(c.roles, name)
		}
	}
	return needed
}

func (c *Controller) get(name logicalcluster.Name) (_ roleState, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	role, known := c.roles[name]
	return role, known
}

func (c *Controller) set(name logicalcluster.Name, role roleState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.roles[name] = role
}

// Run reconciles until ctx ends.
func (c *Controller) Run(ctx context.Context) { c.queue.Run(ctx, workers, c.reconcile) }

func (c *Controller) reconcile(ctx context.Context, name logicalcluster.Name) error {
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	workspace := c.kcp.Cache.Workspace(name)
	var marker *corev1.Secret
	if workspace != nil && workspace.Accepts(kube.Secrets.Resource) {
		marker = workspace.CachedSecret(roleMarker)
	}
	if marker == nil {
		return c.turnOff(ctx, name, workspace)
	}

	c.queue.AddAfter(name, recheckInterval)
	err := c.turnOn(ctx, name, workspace)
	if err != nil && c.queue.NumRequeues(name) == reportedRetry {
		slog.Warn("the developer role stays read-only", "logicalCluster", name, "error", err)
		about := metav1.OwnerReference{APIVersion: "v1", Kind: kube.Secrets.Name, Name: marker.Name, UID: marker.UID}
		workspace.RecordEvent(ctx, about, corev1.EventTypeWarning, "DeveloperRoleReadOnly", err.Error())
	}
	return err
}

// turnOn runs on every host, because any of them may come to serve the webhook. Its writes are idempotent.
func (c *Controller) turnOn(ctx context.Context, name logicalcluster.Name, workspace *kcpwatch.Workspace) error {
	last, _ := c.get(name)
	c.set(name, roleState{reviewer: last.reviewer})
	if !c.hosts.LeaseValid() {
		return nil
	}
	if workspace.CachedSecret(reviewerToken) == nil {
		if err := requestToken(ctx, workspace); err != nil {
			return err
		}
	}
	current, err := newReviewer(ctx, c.kcp, name, workspace)
	if err != nil {
		return err
	}
	c.set(name, roleState{reviewer: current})
	return current.allowWrites(ctx)
}

// turnOff is for a workspace, which is nil if it is not bound, whose roleMarker the provider cannot see. If it cannot
// tell that the role has lost its rights to write, the workspace keeps the webhook.
func (c *Controller) turnOff(ctx context.Context, name logicalcluster.Name, workspace *kcpwatch.Workspace) error {
	role, known := c.get(name)
	if !known || role.removed {
		return nil
	}
	if c.kcp.Cache.CheckSynced() != nil {
		return reconcile.ErrRetry
	}
	switch {
	case workspace != nil && workspace.Accepts(kube.Secrets.Resource):
		if err := c.forbidWrites(ctx, name, workspace); err != nil {
			return err
		}
	case role.reviewer == nil:
		return nil
	default:
		// The token of a deleted workspace no longer works.
		if err := role.reviewer.forbidWrites(ctx); err != nil && !apierrors.IsUnauthorized(err) {
			return err
		}
	}
	if !backoff.Sleep(ctx, removalDelay) {
		return ctx.Err()
	}
	c.set(name, roleState{removed: true})
	return nil
}

// forbidWrites takes a current token, because the last one may have been deleted together with roleMarker.
func (c *Controller) forbidWrites(ctx context.Context, name logicalcluster.Name, workspace *kcpwatch.Workspace) error {
	if exists, err := accountExists(ctx, workspace); !exists {
		return err
	}
	current, err := newReviewer(ctx, c.kcp, name, workspace)
	if err != nil {
		return err
	}
	return current.forbidWrites(ctx)
}
