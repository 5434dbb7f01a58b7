package userclient

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// writeTimeout bounds a write that the caller's context must not cancel.
const writeTimeout = 30 * time.Second

// patch is a JSON merge patch, or a part of one. A nil value removes its field.
type patch map[string]any

// annotationPatch returns a patch that sets an annotation, or removes it if value is nil. The patch includes the UID,
// which is immutable, so it fails on another object of the same name.
func annotationPatch(obj metav1.Object, key string, value any) patch {
	return patch{"metadata": patch{"uid": obj.GetUID(), "annotations": patch{key: value}}}
}

// detachedContext returns the context for a write that must happen even if ctx has ended, such as a cleanup.
func detachedContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
}
