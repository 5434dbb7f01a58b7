package kcptest

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"

	"slipway.dev/slipway/apis/v1alpha1"
)

type objectKey struct{ workspace, resource, namespace, name string }

type change struct {
	key       objectKey
	eventType watch.EventType
	object    *unstructured.Unstructured
	time      time.Time
}

// maxWritesPerInstant limits the writes while the fake clock stands still. Controllers that keep undoing each other's
// writes never block, so the clock would never move, and the test would hang instead of failing.
const maxWritesPerInstant = 1000

func (r Request) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: r.APIGroup, Resource: r.Resource}
}

func (r Request) selects(key objectKey, obj *unstructured.Unstructured, query url.Values) bool {
	selector, _ := labels.Parse(query.Get("labelSelector"))
	return key.resource == r.Resource && (r.Workspace == "*" || r.Workspace == key.workspace) &&
		(r.Namespace == "" || r.Namespace == key.namespace) && (r.Name == "" || r.Name == key.name) &&
		selector.Matches(labels.Set(obj.GetLabels()))
}

func (s *Server) serve(r Request, query url.Values) (any, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Resource == "namespaces" {
		r.Namespace = ""
	}
	key := objectKey{r.Workspace, r.Resource, r.Namespace, r.Name}
	stored := s.objects[key]
	switch {
	case r.Verb == "list":
		return s.list(r, query), nil
	case r.Verb == "create":
		return s.create(r, key, query.Has("dryRun"))
	case stored == nil:
		return nil, apierrors.NewNotFound(r.groupResource(), r.Name)
	case r.Verb == "get":
		return stored, nil
	case r.Verb == "delete":
		return stored, s.delete(r, key)
	case r.Verb == "patch":
		original, err := stored.MarshalJSON()
		if err == nil {
			r.Body, err = jsonpatch.MergePatch(original, r.Body)
		}
		if err != nil {
			return nil, err
		}
	}
	return s.update(r, key)
}

func (s *Server) list(r Request, query url.Values) *unstructured.UnstructuredList {
	list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "v1", "kind": "List"}}
	list.SetResourceVersion(strconv.Itoa(len(s.history)))
	for key, obj := range s.objects {
		if r.selects(key, obj, query) {
			list.Items = append(list.Items, *obj)
		}
	}
	slices.SortFunc(
		list.Items,
		func(a, b unstructured.Unstructured) int { return cmp.Compare(a.GetName(), b.GetName()) },
	)
	return list
}

func decode(key objectKey, body []byte) (*unstructured.Unstructured, error) {
	obj := &unstructured.Unstructured{}
	if err := obj.UnmarshalJSON(body); err != nil {
		return nil, err
	}
	schemas()[key.resource].root().applyDefaults(obj.Object)
	annotations := map[string]string{}
	maps.Copy(annotations, obj.GetAnnotations())
	annotations[logicalcluster.AnnotationKey] = key.workspace
	obj.SetAnnotations(annotations)
	obj.SetNamespace(key.namespace)
	return obj, nil
}

func (s *Server) create(r Request, key objectKey, dryRun bool) (any, error) {
	obj, err := decode(key, r.Body)
	if err != nil {
		return nil, err
	}
	key.name = obj.GetName()
	if key.resource == "events" && s.objects[key] != nil { // their names have the time, and the fake clock stands still
		key.name += "-" + strconv.Itoa(len(s.history))
		obj.SetName(key.name)
	}
	builtIn := key.namespace == "" || key.namespace == metav1.NamespaceDefault ||
		key.namespace == v1alpha1.ProviderNamespace
	if !builtIn && s.objects[objectKey{key.workspace, "namespaces", "", key.namespace}] == nil {
		return nil, apierrors.NewNotFound(schema.GroupResource{Resource: "namespaces"}, key.namespace)
	}
	if s.objects[key] != nil {
		return nil, apierrors.NewAlreadyExists(r.groupResource(), key.name)
	}
	if schemas()[key.resource].hasStatusSubresource() {
		delete(obj.Object, "status")
	}
	obj.SetUID(uuid.NewUUID())
	obj.SetCreationTimestamp(metav1.Now())
	obj.SetGeneration(1)
	if !dryRun {
		s.store(key, watch.Added, obj)
	}
	return obj, nil
}

func (s *Server) update(r Request, key objectKey) (any, error) {
	stored := s.objects[key]
	sent, err := decode(key, r.Body)
	if err != nil {
		return nil, err
	}
	if version := sent.GetResourceVersion(); version != "" && version != stored.GetResourceVersion() {
		return nil, apierrors.NewConflict(r.groupResource(), key.name, errors.New("the object has been modified"))
	}
	next, statusFrom := sent, sent
	switch {
	case r.Subresource == "status":
		next = stored.DeepCopy()
	case schemas()[key.resource].hasStatusSubresource():
		statusFrom = stored
	}
	if next.Object["status"] = statusFrom.Object["status"]; next.Object["status"] == nil {
		delete(next.Object, "status")
	}
	next.SetUID(stored.GetUID())
	next.SetCreationTimestamp(stored.GetCreationTimestamp())
	next.SetDeletionTimestamp(stored.GetDeletionTimestamp())
	next.SetResourceVersion(stored.GetResourceVersion())
	next.SetGeneration(stored.GetGeneration())
	if !reflect.DeepEqual(next.Object["spec"], stored.Object["spec"]) {
		next.SetGeneration(stored.GetGeneration() + 1)
	}
	s.storeOrRemove(key, next)
	return next, nil
}

func (s *Server) delete(r Request, key objectKey) error {
	var options metav1.DeleteOptions
	if err := json.Unmarshal(r.Body, &options); err != nil {
		return err
	}
	next, want := s.objects[key].DeepCopy(), cmp.Or(options.Preconditions, &metav1.Preconditions{})
	if (want.UID != nil && *want.UID != next.GetUID()) ||
		(want.ResourceVersion != nil && *want.ResourceVersion != next.GetResourceVersion()) {
		return apierrors.NewConflict(r.groupResource(), key.name, errors.New("a precondition has failed"))
	}
	if next.GetDeletionTimestamp() == nil {
		next.SetDeletionTimestamp(new(metav1.Now()))
		next.SetGeneration(next.GetGeneration() + 1)
		s.storeOrRemove(key, next)
	}
	return nil
}

func (s *Server) storeOrRemove(key objectKey, next *unstructured.Unstructured) {
	switch {
	case next.GetDeletionTimestamp() != nil && len(next.GetFinalizers()) == 0:
		s.store(key, watch.Deleted, next)
		delete(s.objects, key)
	case !reflect.DeepEqual(next, s.objects[key]):
		s.store(key, watch.Modified, next)
	}
}

func (s *Server) store(key objectKey, eventType watch.EventType, obj *unstructured.Unstructured) {
	now := time.Now()
	if n := len(s.history); n >= maxWritesPerInstant && s.history[n-maxWritesPerInstant].time.Equal(now) {
		s.t.Errorf("the controllers keep writing %+v", key) // in case a controller recovers from the panic
		panic(s.t.Name() + ": the controllers do not settle")
	}
	obj.SetResourceVersion(strconv.Itoa(len(s.history) + 1))
	s.objects[key] = obj
	s.history = append(s.history, change{key, eventType, obj, now})
	close(s.changed)
	s.changed = make(chan struct{})
}
