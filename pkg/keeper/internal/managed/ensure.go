package managed

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"slipway.dev/slipway/pkg/internal/kube"
)

// writtenAnnotation holds a hash of the content that Slipway wrote, and the generation that the write produced. So an
// object of a kind that counts generations is checked by its metadata alone.
const writtenAnnotation = "slipway.dev/written"

const writeTimeout = time.Minute

// target is an object that Reconcile maintains.
type target struct {
	kube.Object
	// content is the object's Content as JSON.
	content []byte
	// uid and resourceVersion are from when the object was last known to be up to date.
	uid             types.UID
	resourceVersion string

	hasResult bool
	err       error
}

// annotation returns the value of writtenAnnotation for an object that has the desired content at this generation.
func (t *target) annotation(generation int64) string {
	return fmt.Sprintf("%.8x/%d", sha256.Sum256(t.content), generation)
}

// hasCurrentAnnotation reports whether an object's present generation is known to have the content.
func (t *target) hasCurrentAnnotation(o metav1.Object) bool {
	return o.GetGeneration() > 0 && o.GetAnnotations()[writtenAnnotation] == t.annotation(o.GetGeneration())
}

// ensure creates or updates the object, unless it is up to date.
func (t *target) ensure(ctx context.Context, c Clients) (err error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if t.content, err = json.Marshal(t.Content); err != nil {
		return err
	}
	live, err := t.createOrUpdate(ctx, c)
	if err == nil {
		t.uid, t.resourceVersion = live.GetUID(), live.GetResourceVersion()
	}
	return err
}

func (t *target) createOrUpdate(ctx context.Context, c Clients) (metav1.Object, error) {
	live, err := c.metadataClient(t.Object).Get(ctx, t.Name, metav1.GetOptions{})
	if err == nil && live.DeletionTimestamp != nil {
		return nil, errors.New("it is still being deleted")
	}
	upToDate := false
	if err == nil {
		upToDate, err = t.isUpToDate(ctx, c, live)
	}

	var written metav1.Object
	switch {
	case upToDate:
		return live, nil
	case apierrors.IsNotFound(err):
		written, err = t.create(ctx, c)
	case err == nil:
		written, err = t.update(ctx, c, live)
	}
	if err != nil || written.GetGeneration() == 0 || t.hasCurrentAnnotation(written) {
		return written, err
	}

	// The write changed only metadata, so the annotation names a generation that the object has not reached.
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"annotations":{%q:%q}}}`,
		written.GetResourceVersion(), writtenAnnotation, t.annotation(written.GetGeneration()))
	options := metav1.PatchOptions{FieldManager: kube.FieldManager}
	return c.metadataClient(t.Object).Patch(ctx, t.Name, types.MergePatchType, patch, options)
}

func (t *target) desiredLabels() labels.Set {
	return labels.Merge(t.Labels, labels.Set{kube.ManagedBy: kube.FieldManager})
}

// isUpToDate reports whether an object needs no write. Even a write that changes nothing goes through the tenant's
// admission rules, which may refuse it.
func (t *target) isUpToDate(ctx context.Context, c Clients, live metav1.Object) (bool, error) {
	if !t.desiredLabels().AsSelectorPreValidated().Matches(labels.Set(live.GetLabels())) {
		return false, nil
	}
	sameObject := t.uid == "" || t.uid == live.GetUID()
	if live.GetResourceVersion() == t.resourceVersion || (sameObject && t.hasCurrentAnnotation(live)) {
		return true, nil
	}

	want, err := t.manifest(live)
	if err != nil {
		return false, err
	}
	have, err := c.Dynamic.Resource(t.Resource).Namespace(t.Namespace).Get(ctx, t.Name, metav1.GetOptions{})
	return err == nil && sameContent(have, want), err
}

// create creates the object by server-side apply, because the apiserver delays a POST by 2 s if the resource's CRD is
// new.
func (t *target) create(ctx context.Context, c Clients) (metav1.Object, error) {
	manifest, err := t.manifest(&metav1.ObjectMeta{})
	if err != nil {
		return nil, err
	}
	raw, err := manifest.MarshalJSON()
	if err != nil {
		return nil, err
	}
	options := metav1.PatchOptions{FieldManager: kube.FieldManager, Force: new(true)}
	return c.metadataClient(t.Object).Patch(ctx, t.Name, types.ApplyYAMLPatchType, raw, options)
}

// update replaces the whole object, because an apply would leave the fields that a tenant has added.
func (t *target) update(ctx context.Context, c Clients, live metav1.Object) (metav1.Object, error) {
	manifest, err := t.manifest(live)
	if err != nil {
		return nil, err
	}
	client := c.Dynamic.Resource(t.Resource).Namespace(t.Namespace)
	updated, err := client.Update(ctx, manifest, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	// A binding's roleRef is immutable, so a binding to another role is deleted, and the next attempt creates it. No
	// other kind is deleted: a CRD would take its objects with it.
	if apierrors.IsInvalid(err) && t.Resource == kube.ClusterRoleBindings.Resource {
		err = errors.Join(err, client.Delete(ctx, t.Name, *metav1.NewPreconditionDeleteOptions(string(live.GetUID()))))
	}
	return updated, err
}

// manifest returns the object to write over live, whose labels, annotations and finalizers it keeps.
func (t *target) manifest(live metav1.Object) (*unstructured.Unstructured, error) {
	u := &unstructured.Unstructured{}
	if err := utiljson.Unmarshal(t.content, &u.Object); err != nil {
		return nil, err
	}
	u.SetGroupVersionKind(t.Resource.GroupVersion().WithKind(t.Kind))
	u.SetNamespace(t.Namespace)
	u.SetName(t.Name)
	u.SetResourceVersion(live.GetResourceVersion())
	u.SetFinalizers(live.GetFinalizers())
	u.SetLabels(labels.Merge(live.GetLabels(), t.desiredLabels()))
	written := labels.Set{writtenAnnotation: t.annotation(live.GetGeneration() + 1)}
	u.SetAnnotations(labels.Merge(live.GetAnnotations(), written))
	return u, nil
}
