package cluster

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
)

type metadataPatch struct {
	// ResourceVersion makes the patch fail on an object that has changed, or been replaced.
	ResourceVersion string                  `json:"resourceVersion"`
	Finalizers      *[]string               `json:"finalizers,omitempty"`
	Annotations     map[string]string       `json:"annotations,omitempty"`
	OwnerReferences []metav1.OwnerReference `json:"ownerReferences,omitempty"`
}

// patchMetadata returns the object as it is afterwards, which after a failure is as it was.
func patchMetadata[T any, P interface {
	*T
	metav1.Object
}](ctx context.Context, client kube.Client[T], obj P, patch metadataPatch) (P, error) {
	patch.ResourceVersion = obj.GetResourceVersion()
	patched, err := client.Patch(ctx, obj.GetName(), struct {
		Metadata metadataPatch `json:"metadata"`
	}{patch})
	if err != nil {
		return obj, err
	}
	return patched, nil
}

func (p *pass) patchMetadata(ctx context.Context, patch metadataPatch) (err error) {
	p.object, err = patchMetadata(ctx, kube.Clusters.On(p.workspace.Client), p.object, patch)
	return err
}

func with(finalizers []string, name string) *[]string {
	return new(append(slices.Clone(finalizers), name))
}

func without(finalizers []string, name string) *[]string {
	return new(slices.DeleteFunc(slices.Clone(finalizers), func(f string) bool { return f == name }))
}

func controllerReference(kind string, owner metav1.Object) metav1.OwnerReference {
	return metav1.OwnerReference{
		APIVersion: v1alpha1.SchemeGroupVersion.String(), Kind: kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true),
	}
}

func (p *pass) ownerReference() metav1.OwnerReference {
	return controllerReference(kube.Clusters.Name, p.object)
}
