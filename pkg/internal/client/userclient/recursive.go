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
	// surveyors is how many workspaces are read at once.
	surveyors = 16
	pageSize  = 500
	// pagePatience bounds each request, unless the user's own config does.
	pagePatience = 30 * time.Second
)

// Finding is what one workspace showed.
type Finding[T any] struct {
	Path logicalcluster.Path
	// Objects are sorted by name.
	Objects []*T
	// Refused means that the user may not enter it, or may not list its objects or its Workspaces.
	Refused bool
	// Err is any other reason for which some of those may be missing.
	Err error
}

// Survey lists the objects of a kind that a label selector picks, in this workspace and all under it but mounts.
// A parent comes before its children, and those are sorted. It fails only if ctx ends, or if this
// workspace shows the user nothing.
func Survey[T any](ctx context.Context, w *Workspace, kind kube.Kind[T], selector string) ([]Finding[T], error) {
	s := surveyor[T]{config: rest.CopyConfig(w.Config), kind: kind, selector: selector}
	s.config.Timeout = cmp.Or(s.config.Timeout, pagePatience)
	var err error
	if s.http, err = rest.HTTPClientFor(s.config); err != nil {
		return nil, err
	}
	first := s.visit(ctx, place{path: w.Path, address: w.Path})
	if apierrors.IsUnauthorized(first.Err) {
		return nil, w.unauthorized()
	} else if first.closed {
		return nil, fmt.Errorf("you may list neither %ss nor Workspaces in %s, or it does not exist: check your kubeconfig", kind.Name, w.Path)
	}
	findings, waiting, visits := []Finding[T]{first.Finding}, first.children, make(chan visit[T])
	for running := 0; ; running-- {
		for ; running < surveyors && len(waiting) > 0 && ctx.Err() == nil; running++ {
			go func(p place) { visits <- s.visit(ctx, p) }(waiting[0])
			waiting = waiting[1:]
		}
		if running == 0 {
			break
		}
		v := <-visits
		findings, waiting = append(findings, v.Finding), append(waiting, v.children...)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	slices.SortFunc(findings, func(a, b Finding[T]) int {
		return slices.Compare(strings.Split(a.Path.String(), ":"), strings.Split(b.Path.String(), ":"))
	})
	return findings, nil
}

// place is a workspace that is still to be read.
type place struct {
	path logicalcluster.Path
	// address is a child's logical cluster, which only kcp writes. Its path would lead through a mount,
	// if a tenant made it one after it was listed.
	address logicalcluster.Path
	// unsettled means that it is not Ready, or is being deleted, and so need not answer.
	unsettled bool
}

type visit[T any] struct {
	Finding[T]
	children []place
	// closed means that both lists were refused.
	closed bool
}

// child is as much of a Workspace as a survey needs. The SDK's type is older than spec.mount.
type child struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Cluster string    `json:"cluster"`
		Mount   *struct{} `json:"mount"`
	} `json:"spec"`
	Status struct {
		Phase corev1alpha1.LogicalClusterPhaseType `json:"phase"`
	} `json:"status"`
}

// enterable is false for a mount in either form, where a request wakes a cluster and takes the user's
// token to a URL that a tenant can write. It is also false until kcp has scheduled the workspace.
func (c *child) enterable() bool {
	_, annotated := c.Annotations[tenancyv1alpha1.ExperimentalWorkspaceMountAnnotationKey]
	return !annotated && c.Spec.Mount == nil && logicalcluster.Name(c.Spec.Cluster).IsValid()
}

type surveyor[T any] struct {
	kind     kube.Kind[T]
	config   *rest.Config
	http     *http.Client
	selector string
}

func (s surveyor[T]) visit(ctx context.Context, p place) visit[T] {
	v, config := visit[T]{Finding: Finding[T]{Path: p.path}}, rest.CopyConfig(s.config)
	base, _ := kube.SplitHost(config.Host)
	config.Host = base + p.address.RequestPath()
	client, err := dynamic.NewForConfigAndClient(config, s.http)
	if err != nil {
		v.Err = fmt.Errorf("enter %s: %w", p.path, err)
		return v
	}
	note := func(what string, err error) {
		switch {
		case err == nil || p.unsettled || apierrors.IsNotFound(err): // it is not bound, or can have no children
		case apierrors.IsForbidden(err):
			v.closed = v.Refused // so the other list was refused too
			v.Refused = true
		default:
			v.Err = errors.Join(v.Err, fmt.Errorf("list the %s in %s: %w", what, p.path, err))
		}
	}
	v.Objects, err = listInPages(ctx, client, s.kind, s.selector)
	note(s.kind.Name+"s", err)
	slices.SortFunc(v.Objects, func(a, b *T) int {
		return cmp.Compare(any(a).(metav1.Object).GetName(), any(b).(metav1.Object).GetName())
	})

	children, err := listInPages(ctx, client, kube.Kind[child](kube.Workspaces), "")
	note("Workspaces", err)
	for _, c := range children {
		if c.enterable() {
			v.children = append(v.children, place{
				path: p.path.Join(c.Name), address: logicalcluster.NewPath(c.Spec.Cluster),
				unsettled: c.DeletionTimestamp != nil || c.Status.Phase != corev1alpha1.LogicalClusterPhaseReady,
			})
		}
	}
	return v
}

// listInPages returns what it could read, even with an error.
func listInPages[T any](ctx context.Context, client dynamic.Interface, kind kube.Kind[T], selector string) (objects []*T, failure error) {
	options := metav1.ListOptions{LabelSelector: selector, Limit: pageSize}
	for {
		page, err := client.Resource(kind.Resource).List(ctx, options)
		if err != nil {
			return objects, err
		}
		for _, item := range page.Items {
			item.SetManagedFields(nil) // much of its size, and never printed
			if object, err := kind.Decode(&item, nil); err != nil {
				failure = err
			} else {
				objects = append(objects, object)
			}
		}
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return objects, failure
		}
	}
}
