package kube

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
)

// rewatchPause keeps Until from spinning on a server that is away.
const rewatchPause = 250 * time.Millisecond

// Named selects the objects of one name.
func Named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()}
}

// Until watches one object until done returns true or an error, and returns the object as it last
// was. done gets nil while there is no such object. Until rides out a server that restarts, and
// when ctx ends it returns that, with the server's last error.
func (c Client[T]) Until(ctx context.Context, name string, done func(*T) (bool, error)) (*T, error) {
	var (
		last     *T
		finished bool
		verdict  error
	)
	see := func(u *unstructured.Unstructured) bool {
		last = nil
		if u != nil {
			last, verdict = c.kind.Decode(u, nil)
		}
		if verdict == nil {
			finished, verdict = done(last)
		}
		finished = finished || verdict != nil
		return finished
	}
	for {
		err := c.follow(ctx, name, see)
		if finished {
			return last, verdict
		}
		if apierrors.IsUnauthorized(err) {
			return last, err
		}
		select {
		case <-ctx.Done():
			if errors.Is(err, ctx.Err()) {
				err = nil
			}
			return last, errors.Join(ctx.Err(), err)
		case <-time.After(rewatchPause):
		}
	}
}

// follow shows see the object, and then each change of it, until see returns true or the watch ends.
func (c Client[T]) follow(ctx context.Context, name string, see func(*unstructured.Unstructured) bool) error {
	options := Named(name)
	list, err := c.raw.List(ctx, options)
	if err != nil {
		return err
	}
	var current *unstructured.Unstructured
	if len(list.Items) > 0 {
		current = &list.Items[0]
	}
	if see(current) {
		return nil
	}
	options.ResourceVersion = list.GetResourceVersion()
	changes, err := c.raw.Watch(ctx, options)
	if err != nil {
		return err
	}
	defer changes.Stop()
	for event := range changes.ResultChan() {
		if event.Type == watch.Error {
			return apierrors.FromObject(event.Object)
		}
		current, _ = event.Object.(*unstructured.Unstructured)
		if event.Type == watch.Deleted {
			current = nil
		}
		if see(current) {
			break
		}
	}
	return nil
}
