package workload

import (
	"context"
	"errors"
	"fmt"
	"path"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/memsize"
)

const (
	// maxResponseBytes leaves room for the largest object that an apiserver takes, of 3 MiB.
	maxResponseBytes = 4 << 20
	// maxDecodedBytes bounds what one response is decoded into, which can be a hundred times its size.
	maxDecodedBytes = 32 << 20
	// maxErrorBytes bounds the body of a refusal, which a tenant's webhook can write.
	maxErrorBytes = 16 << 10
	maxPageSize   = 500
)

var errResponseTooLarge = fmt.Errorf("an object is over %d MiB, or takes over %d MiB of memory: delete it",
	maxResponseBytes>>20, maxDecodedBytes>>20)

// decode sends a request, and decodes its response unless that would take too much memory. load is the part of the
// limits that the response has used, from 0 to 1.
func decode(ctx context.Context, request *rest.Request, into runtime.Object) (load float64, err error) {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return 0, err
	}
	body, _ := result.Raw()
	load = max(float64(len(body))/maxResponseBytes, float64(memsize.OfResponse(body, into))/maxDecodedBytes)
	if load > 1 {
		return 0, errResponseTooLarge
	}
	return load, result.Into(into)
}

// pager lists one kind after another, until a list fails. It holds one page at a time.
type pager struct {
	client rest.Interface
	// resourceVersion is that of the last list.
	resourceVersion string
	err             error
}

// each calls visit for each object at a URL's path. empty is a list of the objects' type. To keep an object, visit has
// to copy it, or it would keep its whole page alive.
func each[T any](ctx context.Context, p *pager, urlPath string, empty runtime.Object, visit func(*T) error) {
	if p.err != nil {
		return
	}
	err := p.eachItem(ctx, urlPath, empty, func(item runtime.Object) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return visit(any(item).(*T))
	})
	if err != nil {
		p.err = fmt.Errorf("list the cluster's %s: %w", path.Base(urlPath), err)
	}
}

// eachItem makes its pages smaller until they fit into a response, and larger again once it is past the large objects.
func (p *pager) eachItem(
	ctx context.Context, urlPath string, empty runtime.Object, visit func(runtime.Object) error,
) error {
	options := metav1.ListOptions{Limit: maxPageSize}
	for {
		page, request := empty.DeepCopyObject(), p.client.Get().AbsPath(urlPath)
		switch page.(type) {
		case *corev1.PodList:
			options.FieldSelector = "status.phase!=Succeeded,status.phase!=Failed"
		case *unstructured.UnstructuredList: // the add-ons
			options.LabelSelector = kube.ManagedBy + "=" + kube.FieldManager
			request.SetHeader("Accept", runtime.ContentTypeJSON)
		}
		load, err := decode(ctx, request.VersionedParams(&options, scheme.ParameterCodec), page)
		if errors.Is(err, errResponseTooLarge) && options.Limit > 1 {
			options.Limit = max(options.Limit/4, 1)
			continue
		}
		if err != nil {
			return err
		}
		if load < 0.4 {
			options.Limit = min(2*options.Limit, maxPageSize)
		}
		if err := meta.EachListItem(page, visit); err != nil {
			return err
		}
		listMeta := page.(metav1.ListInterface)
		p.resourceVersion = listMeta.GetResourceVersion()
		if options.Continue = listMeta.GetContinue(); options.Continue == "" {
			return nil
		}
	}
}
