package userclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1alpha1 "github.com/kcp-dev/kcp/sdk/apis/core/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/kcp/sdk/apis/tenancy/v1alpha1"
	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/kube"
)

const (
	maxConcurrentWorkspaces = 16
	pageSize                = 500
	// defaultRequestTimeout bounds each request, unless the user's config has a timeout.
	defaultRequestTimeout = 30 * time.Second
)

// ListResult is what ListRecursive found in one workspace.
type ListResult[T any] struct {
	Path logicalcluster.Path
	// Objects are sorted by name.
	Objects []*T
	// Forbidden counts the denied lists, of which a workspace has two: its objects, and its child Workspaces.
	Forbidden int
	// Err is any other failure. If it is set, objects or child workspaces may be missing.
	Err error

	children []listTarget
}

// listTarget is a workspace to list.
type listTarget struct {
	path logicalcluster.Path
	// address is where requests are sent. For a child it is the name of the logical cluster, which only kcp writes.
	// Requests to path would reach a mount, if a tenant turned the workspace into one after it was listed.
	address logicalcluster.Path
	// ignoreErrors is set for a workspace that is not Ready or is being deleted, and so need not answer.
	ignoreErrors bool
}

// ListRecursive lists the objects of a kind that match a label selector, in w and in every workspace under it except
// mounts. The results are sorted by path, with a parent before its children. It fails only if ctx ends, or if the user
// can list nothing in w.
func ListRecursive[T any](
	ctx context.Context, w *Workspace, kind kube.Kind[T], selector string,
) ([]ListResult[T], error) {
	config := rest.CopyConfig(w.Config)
	config.Timeout = cmp.Or(config.Timeout, defaultRequestTimeout)
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	lister := workspaceLister[T]{kind, selector, config, httpClient}

	root := lister.list(ctx, listTarget{path: w.Path, address: w.Path})
	if apierrors.IsUnauthorized(root.Err) {
		return nil, w.unauthorizedError()
	}
	if root.Forbidden == 2 {
		return nil, fmt.Errorf("you may list neither %ss nor Workspaces in %s, or it does not exist: "+
			"check your kubeconfig", kind.Name, w.Path)
	}

	results := append(lister.listTrees(ctx, root.children), root)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	slices.SortFunc(results, func(a, b ListResult[T]) int {
		return slices.Compare(strings.Split(a.Path.String(), ":"), strings.Split(b.Path.String(), ":"))
	})
	return results, nil
}

type workspaceLister[T any] struct {
	kind       kube.Kind[T]
	selector   string
	config     *rest.Config
	httpClient *http.Client
}

// listTrees lists the workspaces in queue and all their descendants, concurrently.
func (l workspaceLister[T]) listTrees(ctx context.Context, queue []listTarget) []ListResult[T] {
	var results []ListResult[T]
	finished := make(chan ListResult[T])
	running := 0
	for {
		for len(queue) > 0 && running < maxConcurrentWorkspaces && ctx.Err() == nil {
			target := queue[0]
			queue = queue[1:]
			running++
			go func() { finished <- l.list(ctx, target) }()
		}
		if running == 0 {
			return results
		}

		result := <-finished
		running--
		results = append(results, result)
		queue = append(queue, result.children...)
	}
}

// list lists the objects and the child workspaces of one workspace.
func (l workspaceLister[T]) list(ctx context.Context, target listTarget) ListResult[T] {
	result := ListResult[T]{Path: target.path}
	config := rest.CopyConfig(l.config)
	base, _ := kube.SplitHost(config.Host)
	config.Host = base + target.address.RequestPath()
	client, err := dynamic.NewForConfigAndClient(config, l.httpClient)
	if err != nil {
		result.Err = fmt.Errorf("create a client for %s: %w", target.path, err)
		return result
	}

	result.Objects, err = listAllPages(ctx, client, l.kind, l.selector)
	result.recordError(target, l.kind.Name, err)
	slices.SortFunc(result.Objects, func(a, b *T) int {
		return cmp.Compare(kube.MetaOf(a).GetName(), kube.MetaOf(b).GetName())
	})

	children, err := listAllPages(ctx, client, kube.Kind[childWorkspace](kube.Workspaces), "")
	result.recordError(target, kube.Workspaces.Name, err)
	for _, child := range children {
		if child.isListable() {
			isReady := child.Status.Phase == corev1alpha1.LogicalClusterPhaseReady
			result.children = append(result.children, listTarget{
				path:         target.path.Join(child.Name),
				address:      logicalcluster.NewPath(child.Spec.Cluster),
				ignoreErrors: child.DeletionTimestamp != nil || !isReady,
			})
		}
	}
	return result
}

// recordError adds a list's error to the result. It ignores NotFound, which means that the workspace is not bound, or
// cannot have children.
func (r *ListResult[T]) recordError(target listTarget, kind string, err error) {
	switch {
	case err == nil, target.ignoreErrors, apierrors.IsNotFound(err):
	case apierrors.IsForbidden(err):
		r.Forbidden++
	default:
		r.Err = errors.Join(r.Err, fmt.Errorf("list the %ss in %s: %w", kind, r.Path, err))
	}
}

// childWorkspace has the fields of a Workspace that ListRecursive needs. The kcp SDK's type lacks spec.mount.
type childWorkspace struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Cluster string    `json:"cluster"`
		Mount   *struct{} `json:"mount"`
	} `json:"spec"`
	Status struct {
		Phase corev1alpha1.LogicalClusterPhaseType `json:"phase"`
	} `json:"status"`
}

// isListable reports whether kcp has scheduled the workspace, and it is not a mount by annotation or by spec. A request
// to a mount would wake a cluster, and send the user's token to a URL that a tenant can write.
func (c *childWorkspace) isListable() bool {
	_, annotated := c.Annotations[tenancyv1alpha1.ExperimentalWorkspaceMountAnnotationKey]
	return !annotated && c.Spec.Mount == nil && logicalcluster.Name(c.Spec.Cluster).IsValid()
}

// listAllPages lists a kind page by page. With an error, it still returns the objects that it could read.
func listAllPages[T any](
	ctx context.Context, client dynamic.Interface, kind kube.Kind[T], selector string,
) (objects []*T, decodeErr error) {
	options := metav1.ListOptions{LabelSelector: selector, Limit: pageSize}
	for {
		page, err := client.Resource(kind.Resource).List(ctx, options)
		if err != nil {
			return objects, err
		}
		for _, item := range page.Items {
			item.SetManagedFields(nil) // they are large, and never printed
			object, err := kind.Decode(&item, nil)
			if err != nil {
				decodeErr = err
				continue
			}
			objects = append(objects, object)
		}

		options.Continue = page.GetContinue()
		if options.Continue == "" {
			return objects, decodeErr
		}
	}
}
