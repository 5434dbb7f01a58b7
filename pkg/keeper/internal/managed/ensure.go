package managed

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"slipway.dev/slipway/pkg/internal/kube"
)

// writtenAnnotation holds a digest of the content that Slipway wrote, and the generation that this
// became. So an object of a kind that counts generations is checked without being read or written.
const writtenAnnotation = "slipway.dev/written"

const writeTimeout = time.Minute

type kept struct {
	kube.Object
	// uid and version are those of the object when it was last as it should be.
	uid     types.UID
	version string

	tried   bool
	problem error
}

func (k *kept) ensure(ctx context.Context, c Cluster) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	content, err := json.Marshal(k.Content)
	if err != nil {
		return err
	}
	mark := func(generation int64) string { return fmt.Sprintf("%.8x/%d", sha256.Sum256(content), generation) }
	wanted := labels.Merge(k.Labels, labels.Set{kube.ManagedBy: kube.FieldManager})
	names := c.Names.Resource(k.Resource).Namespace(k.Namespace)

	var now metav1.Object
	have, err := names.Get(ctx, k.Name, metav1.GetOptions{})
	current := false
	if err == nil && have.DeletionTimestamp == nil && labels.SelectorFromValidatedSet(wanted).Matches(labels.Set(have.Labels)) {
		current, err = k.isCurrent(ctx, c, have, content, mark(have.Generation))
	}
	switch {
	case apierrors.IsNotFound(err):
		now, err = k.create(ctx, c, content, metav1.ObjectMeta{Labels: wanted, Annotations: map[string]string{writtenAnnotation: mark(1)}})
	case err != nil:
	case have.DeletionTimestamp != nil:
		return errors.New("it is still being deleted")
	case current:
		k.uid, k.version = have.UID, have.ResourceVersion
		return nil
	default:
		have.Labels = labels.Merge(have.Labels, wanted)
		metav1.SetMetaDataAnnotation(&have.ObjectMeta, writtenAnnotation, mark(have.Generation+1))
		now, err = k.replace(ctx, c, content, have.ObjectMeta)
	}
	if err == nil && now.GetGeneration() > 0 && now.GetAnnotations()[writtenAnnotation] != mark(now.GetGeneration()) {
		// The content was as it should be, so the generation did not move.
		patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"annotations":{%q:%q}}}`, now.GetResourceVersion(), writtenAnnotation, mark(now.GetGeneration()))
		now, err = names.Patch(ctx, k.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	}
	if err == nil {
		k.uid, k.version = now.GetUID(), now.GetResourceVersion()
	}
	return err
}

// isCurrent reports whether an object needs no write. Even a write that changes nothing goes through the tenant's
// admission rules, which may refuse it. mark is the annotation that the object has if Slipway wrote its generation.
func (k *kept) isCurrent(ctx context.Context, c Cluster, have metav1.Object, content []byte, mark string) (bool, error) {
	sameObject := k.uid == "" || k.uid == have.GetUID()
	marked := have.GetGeneration() > 0 && have.GetAnnotations()[writtenAnnotation] == mark
	if have.GetResourceVersion() == k.version || (sameObject && marked) {
		return true, nil
	}
	want, err := k.manifest(content, metav1.ObjectMeta{})
	if err != nil {
		return false, err
	}
	whole, err := c.Objects.Resource(k.Resource).Namespace(k.Namespace).Get(ctx, k.Name, metav1.GetOptions{})
	return err == nil && sameContent(whole, want), err
}

// create sends an apply, because the apiserver holds a create for 2 s if the kind is new.
func (k *kept) create(ctx context.Context, c Cluster, content []byte, meta metav1.ObjectMeta) (metav1.Object, error) {
	body, err := k.manifest(content, meta)
	if err != nil {
		return nil, err
	}
	raw, err := body.MarshalJSON()
	if err != nil {
		return nil, err
	}
	options := metav1.PatchOptions{FieldManager: kube.FieldManager, Force: new(true)}
	return c.Names.Resource(k.Resource).Namespace(k.Namespace).Patch(ctx, k.Name, types.ApplyYAMLPatchType, raw, options)
}

// replace also removes the fields that a tenant has added, which an apply would leave.
func (k *kept) replace(ctx context.Context, c Cluster, content []byte, meta metav1.ObjectMeta) (metav1.Object, error) {
	body, err := k.manifest(content, meta)
	if err != nil {
		return nil, err
	}
	objects := c.Objects.Resource(k.Resource).Namespace(k.Namespace)
	now, err := objects.Update(ctx, body, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	// A binding's role cannot be changed, so one with another is deleted, and made anew at the next try.
	// No other kind is: a CRD would take its objects along.
	if apierrors.IsInvalid(err) && k.Resource == kube.ClusterRoleBindings.Resource {
		err = errors.Join(err, objects.Delete(ctx, k.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &meta.UID}}))
	}
	return now, err
}

func (k *kept) manifest(content []byte, meta metav1.ObjectMeta) (*unstructured.Unstructured, error) {
	u := &unstructured.Unstructured{}
	if err := utiljson.Unmarshal(content, &u.Object); err != nil {
		return nil, err
	}
	u.SetGroupVersionKind(k.Resource.GroupVersion().WithKind(k.Kind))
	u.SetNamespace(k.Namespace)
	u.SetName(k.Name)
	u.SetResourceVersion(meta.ResourceVersion)
	u.SetLabels(meta.Labels)
	u.SetAnnotations(maps.Clone(meta.Annotations))
	u.SetFinalizers(meta.Finalizers)
	return u, nil
}

// Owns reports whether an object exists, and whether it then has Slipway's label.
func (c Cluster) Owns(ctx context.Context, o kube.Object) (exists, ours bool, err error) {
	have, err := c.Names.Resource(o.Resource).Namespace(o.Namespace).Get(ctx, o.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, false, nil
	}
	return err == nil, err == nil && have.Labels[kube.ManagedBy] == kube.FieldManager, err
}

// Remove deletes an object, if it exists with Slipway's label.
func (c Cluster) Remove(ctx context.Context, o kube.Object) error {
	_, ours, err := c.Owns(ctx, o)
	if ours {
		err = c.Names.Resource(o.Resource).Namespace(o.Namespace).Delete(ctx, o.Name, metav1.DeleteOptions{})
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
