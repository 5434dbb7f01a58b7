package developers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"

	"github.com/kcp-dev/logicalcluster/v3"
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/apis/v1alpha1"
	"slipway.dev/slipway/pkg/internal/kube"
	"slipway.dev/slipway/pkg/internal/process/fdpass"
	"slipway.dev/slipway/pkg/internal/protocol/ownership"
	"slipway.dev/slipway/pkg/internal/state"
)

// Serve serves the webhook to the host's front, until ctx ends.
func (c *Controller) Serve(ctx context.Context, dir state.Dir) error {
	l, err := fdpass.ListenStream(ownership.Socket(dir))
	if err != nil {
		return err
	}
	server := &http.Server{Handler: ownership.Webhook(c.admit)} //nolint:gosec // the front has the timeouts
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// admit is an ownership.Webhook.
func (c *Controller) admit(ctx context.Context, review *admissionv1.AdmissionRequest) (map[string]string, error) {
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
	// kcp names the workspace in a stored object and in a new one. In an update's new object, a client could.
	name := logicalcluster.From(&r.old)
	if r.isCreate {
		name = logicalcluster.From(&r.new)
	}
	workspace := c.workspace(name)
	if workspace == nil {
		return nil, errors.New("the provider has not read this workspace yet: try again")
	}
	reviewer, err := c.reviewerClient(ctx, name, workspace)
	if err != nil {
		return nil, cannotAsk(err)
	}

	r.may = func(ctx context.Context, action authorizationv1.ResourceAttributes) (bool, error) {
		return isAllowed(ctx, reviewer, review.UserInfo, action)
	}
	// This asks kcp, and not the cache, because a client may name an object that it has only just created.
	r.ownerOf = func(ctx context.Context, resource, name string) (string, error) {
		client := workspace.Client.Resource(v1alpha1.SchemeGroupVersion.WithResource(resource))
		obj, err := client.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return "", nil
		}
		if err != nil {
			return "", err
		}
		return v1alpha1.OwnerOf(obj), nil
	}
	before := maps.Clone(r.new.Annotations)
	if err := r.admit(ctx); err != nil || maps.Equal(before, r.new.Annotations) {
		return nil, err
	}
	return r.new.Annotations, nil
}

func isAllowed(
	ctx context.Context, reviewer dynamic.Interface, user authenticationv1.UserInfo,
	action authorizationv1.ResourceAttributes,
) (bool, error) {
	extra := map[string]authorizationv1.ExtraValue{}
	for key, value := range user.Extra {
		extra[key] = authorizationv1.ExtraValue(value)
	}
	review, err := kube.SubjectAccessReviews.On(reviewer).Create(ctx, &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User: user.Username, UID: user.UID, Groups: user.Groups, Extra: extra, ResourceAttributes: &action,
		},
	})
	if err != nil {
		return false, cannotAsk(err)
	}
	return review.Status.Allowed, nil
}

func cannotAsk(err error) error {
	return fmt.Errorf("cannot ask kcp whether you are a developer (%w): try again, "+
		"or have the workspace's admin apply developer.yaml again", err)
}
