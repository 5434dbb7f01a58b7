package nodepools

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/pkg/provider/internal/controller/nodepools/memsize"
)

// These bound the provider's memory for one cluster: the objects that it keeps, plus one response.
const (
	maxKeptBytes = 128 << 20
	// maxAnswerBytes leaves room for the largest object that an apiserver takes, of 3 MiB.
	maxAnswerBytes = 4 << 20
	// maxObjects is for each kind, and bounds the processor time that they cost.
	maxObjects = 20_000
	pageSize   = 500
)

var (
	errAnswerTooLarge = fmt.Errorf("an answer is over %d MiB", maxAnswerBytes>>20)
	errTooMany        = fmt.Errorf("there are over %d", maxObjects)
	errTooLarge       = fmt.Errorf("they take over %d MiB together with the other objects that the scaler reads: delete some",
		maxKeptBytes>>20)
)

// limitAnswers fails a request whose answer is too large. A watch is read one event at a time, and has no limit.
type limitAnswers struct{ http.RoundTripper }

func (l limitAnswers) RoundTrip(r *http.Request) (*http.Response, error) {
	answer, err := l.RoundTripper.RoundTrip(r)
	if err != nil || (answer.StatusCode == http.StatusOK && r.URL.Query().Has("watch")) {
		return answer, err
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(io.LimitReader(answer.Body, maxAnswerBytes+1))
	if err != nil {
		return nil, err
	}
	if len(body) > maxAnswerBytes {
		return nil, errAnswerTooLarge
	}
	answer.Body = io.NopCloser(bytes.NewReader(body))
	return answer, nil
}

// lister lists one kind after another, until one fails, or they are too large together.
type lister struct {
	client    rest.Interface
	keptBytes int
	err       error
}

// query names the objects to list.
type query struct {
	// what is for messages.
	what, path string
	options    metav1.ListOptions
	// empty is a list of the right type.
	empty runtime.Object
}

// list returns what keep has made of each object, and the resource version of the list.
func list[T, Kept any](ctx context.Context, l *lister, q query, keep func(*T) *Kept) (kept []*Kept, version string) {
	if l.err != nil {
		return nil, ""
	}
	version, err := l.eachItem(ctx, q, func(item runtime.Object) error {
		next := keep(any(item).(*T))
		kept = append(kept, next)
		l.keptBytes += memsize.Of(next)
		switch {
		case len(kept) > maxObjects:
			return errTooMany
		case l.keptBytes > maxKeptBytes:
			return errTooLarge
		}
		return nil
	})
	if err != nil {
		l.err = fmt.Errorf("list the cluster's %s: %w", q.what, err)
		return nil, ""
	}
	return kept, version
}

// eachItem reads a list in pages, which it makes smaller until they fit into an answer.
func (l *lister) eachItem(ctx context.Context, q query, visit func(runtime.Object) error) (version string, err error) {
	options := q.options
	options.Limit = pageSize
	for {
		page := q.empty.DeepCopyObject()
		request := l.client.Get().AbsPath(q.path).VersionedParams(&options, scheme.ParameterCodec)
		if _, untyped := page.(runtime.Unstructured); untyped {
			request.SetHeader("Accept", runtime.ContentTypeJSON)
		}
		err := request.Do(ctx).Into(page)
		if errors.Is(err, errAnswerTooLarge) && options.Limit > 1 {
			options.Limit = max(options.Limit/4, 1)
			continue
		}
		if err != nil {
			return "", err
		}
		// With copies, so that what is kept does not keep its whole page alive.
		if err := meta.EachListItemWithAlloc(page, visit); err != nil {
			return "", err
		}
		metadata := page.(metav1.ListInterface)
		if options.Continue = metadata.GetContinue(); options.Continue == "" {
			return metadata.GetResourceVersion(), nil
		}
	}
}
