package kcpwatch

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/internal/kube"
)

// eventBurst is how many Events an object may have in quick succession. After that, it gets one a second.
const eventBurst = 100

// RecordEvent writes an Event about an object of the workspace. A repeated Event raises the count of the first.
// A failure is only logged, because the object's conditions say the same.
//
// It uses client-go's correlator without its broadcaster, whose single queue would let one slow workspace delay the
// Events of all.
func (w *Workspace) RecordEvent(ctx context.Context, about metav1.OwnerReference, eventType, reason, message string) {
	if !w.Accepts(kube.Events.Resource) {
		return
	}
	now := metav1.Now()
	result, err := w.shard.correlator.EventCorrelate(&corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", about.Name, now.UnixNano())},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: about.APIVersion, Kind: about.Kind, Name: about.Name, UID: about.UID,
		},
		Type: eventType, Reason: reason, Message: message,
		Source:         corev1.EventSource{Component: kube.FieldManager},
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
	if err != nil || result.Skip {
		return
	}
	events, event := kube.Events.In(w.Client, metav1.NamespaceDefault), result.Event
	if event.Count > 1 {
		_, err = events.Patch(ctx, event.Name, json.RawMessage(result.Patch))
	}
	if event.Count == 1 || apierrors.IsNotFound(err) { // the first has expired
		_, err = events.Create(ctx, event)
	}
	if err != nil {
		slog.Debug("write an event", "about", about.Name, "error", err)
	}
}
