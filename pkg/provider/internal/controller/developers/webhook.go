package developers

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	"github.com/kcp-dev/logicalcluster/v3"
	admissionv1 "k8s.io/api/admission/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/protocol/ownership"
	"slipway.dev/slipway/pkg/provider/internal/kcpwatch"
)

// NewWebhook returns the webhook that confines developers.
func NewWebhook(kcp *kcpwatch.Watcher) ownership.Webhook {
	return func(ctx context.Context, review *admissionv1.AdmissionRequest) (map[string]string, error) {
		r, err := newRequest(ctx, kcp, review)
		if err != nil {
			return nil, err
		}
		before := maps.Clone(r.new.Annotations)
		if err := r.admit(ctx); err != nil || maps.Equal(before, r.new.Annotations) {
			return nil, err
		}
		return r.new.Annotations, nil
	}
}

func newRequest(ctx context.Context, kcp *kcpwatch.Watcher, review *admissionv1.AdmissionRequest) (*request, error) {
	r := &request{
		user: review.UserInfo.Username, resource: review.Resource.Resource,
		isCreate: review.Operation == admissionv1.Create, isDelete: review.Operation == admissionv1.Delete,
	}
	for into, raw := range map[*object][]byte{&r.old: review.OldObject.Raw, &r.new: review.Object.Raw} {
		if len(raw) == 0 {
			continue
		}
		if err := json.Unmarshal(raw, into); err != nil {
			return nil, err
		}
	}
	// On an update, a client can forge the new object's logical cluster, so the old object's counts.
	name := logicalcluster.From(&r.old)
	if r.isCreate {
		name = logicalcluster.From(&r.new)
	}
	workspace := kcp.Cache.Workspace(name)
	if workspace == nil {
		return nil, apierrors.NewServiceUnavailable("the provider has not read this workspace yet: try again")
	}
	reviewer, err := newReviewer(ctx, kcp, name, workspace)
	if err != nil {
		return nil, cannotAsk(err)
	}

	r.may = func(ctx context.Context, action authorizationv1.ResourceAttributes) (bool, error) {
		allowed, err := reviewer.isAllowed(ctx, review.UserInfo, action)
		if err != nil {
			return false, cannotAsk(err)
		}
		return allowed, nil
	}
	// This asks kcp, and not the cache, because a client may name an object that it has only just created.
	r.ownerOf = func(ctx context.Context, resource, name string) (string, error) {
		client := workspace.Client.Resource(v1alpha1.SchemeGroupVersion.WithResource(resource))
		switch obj, err := client.Get(ctx, name, metav1.GetOptions{}); {
		case apierrors.IsNotFound(err):
			return "", nil
		case err != nil:
			return "", apierrors.NewServiceUnavailable(fmt.Sprintf("cannot read %s (%v): try again", name, err))
		default:
			return v1alpha1.OwnerOf(obj), nil
		}
	}
	return r, nil
}

func cannotAsk(err error) error {
	return apierrors.NewServiceUnavailable(fmt.Sprintf("cannot ask kcp whether you are a developer (%v): try again, "+
		"or have the workspace's admin apply developer.yaml again", err))
}
